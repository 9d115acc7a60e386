"""The studio in Chromium, as a person uses it."""

import csv
import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pytest

pytest.importorskip("playwright")
pytest.importorskip("fastapi")

from browsing import CHROMIUM, Person, chromium, expect, served

import pitviper
from pitviper.cli import run
from pitviper.datasets.checks import survey
from pitviper.geometry import overlap
from pitviper.labels.trackfile import read_tracks
from pitviper.media.writer import VideoWriter

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path")
MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=1+1"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def drawn(person):
    return {key["frame"]: key["mark"][:4] for target in person.state()["targets"] for key in target["keys"]}


def equals_the_command_line(person, tmp_path):
    """Returns the rows."""
    exported, command = Path(person.exports("csv")), shlex.split(Path(person.exports("command")).read_text())
    assert run([*command[1:], "--out", str(tmp_path / "command.csv"), "--quiet"]) == 0
    assert sorted(exported.read_text().splitlines()) == sorted((tmp_path / "command.csv").read_text().splitlines())
    return list(read_tracks(exported))


def test_draw_track_correct_reload_and_export_on_real_footage(browser, footage, tmp_path):
    source = footage / "visible/uav123-10fps_car16_1"
    video, truth = shutil.copy(source / "video.mp4", tmp_path), np.loadtxt(source / "groundtruth.txt", delimiter=",")
    with served(video) as (address, server):
        person = Person(browser, address)
        person.draws(*truth[0])
        person.presses("t")
        person.sees(len(truth) - 1)

        person.goes_to(60)
        person.page.keyboard.press("z")
        person.draws(*truth[60])
        assert float(person.page.get_attribute("#left", "data-scale")) > 1
        np.testing.assert_allclose(list(drawn(person).values()), truth[[0, 60]], atol=0.02)
        x, y, w, h = truth[60]
        person.drags((x + w / 2, y + h / 2), (x + w / 2 + 8, y + h / 2))
        person.drags((x + 8, y), (x, y - 6))
        assert drawn(person)[60] == pytest.approx([x, y - 6, w + 8, h + 6], abs=0.05)
        person.presses("Control+z")
        person.presses("Control+z")
        person.presses("Control+Shift+z")
        assert drawn(person)[60] == pytest.approx([x + 8, y, w, h], abs=0.05)
        person.page.keyboard.press("ArrowRight")
        expect(person.page.locator("#templates img")).to_have_count(2)
        expect(person.page.locator("#depth")).to_contain_text("after block")

        person.page.reload()
        person.sees(61)
        person.page.keyboard.press("[")
        person.sees(60)
        server.kill()
        expect(person.page.locator("#saved")).to_have_text("The studio is not running")
    with served(video, port=address.split(":")[2].strip("/")):
        expect(person.page.locator("#saved")).to_have_text("Saved")
        person.presses("Shift+r")
        rows = equals_the_command_line(person, tmp_path)
        person.goes_to(60)
    with served(shutil.copy(video, tmp_path / "next.mp4"), port=address.split(":")[2].strip("/")):
        person.page.reload()
        person.sees(0)
    assert len(rows) == len(truth) and np.nanmean(overlap([row.box for row in rows], truth)) > 0.6
    assert person.faults == []


def test_a_rotated_video_and_names_that_look_like_code(browser, flown, tmp_path):
    with av.open(tmp_path / "it's turned.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=720, height=1280, options={"preset": "ultrafast"})
        stream.set_display_rotation(-90)
        for image in flown[0][:12]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.rot90(image).copy(), "bgr24")))
        container.mux(stream.encode())
    with served(tmp_path / "it's turned.mp4") as (address, _):
        person = Person(browser, address, viewport={"width": 820, "height": 1180}, device_scale_factor=2)
        for name, box in ((MARKUP, flown[1][0]), (FORMULA, (600, 300, 60, 60))):
            person.page.keyboard.press("n")
            person.draws(*box)
            person.names(name)
            person.presses("t")
            person.goes_to(0)
        rows = equals_the_command_line(person, tmp_path)
        assert overlap([row.box for row in rows if row.target == MARKUP], flown[1][:12]).min() > 0.6
        written = {
            kind: Path(person.exports(kind)) for kind in ("csv", "jsonl", "mot", "cvat", "yolo", "coco", "video")
        }
        training = Path(person.exports("training"))
        person.page.reload()
        expect(person.page.locator("#rows input").first).to_have_value(MARKUP)
    assert person.faults == []
    assert {row["target"] for row in csv.DictReader(written["csv"].open())} == {MARKUP, "'" + FORMULA}
    assert {row.target for row in read_tracks(written["jsonl"])} == {MARKUP, FORMULA}
    assert len(written["mot"].read_text().splitlines()) == sum(not row.lost for row in rows)
    assert [track.get("label") for track in ElementTree.parse(written["cvat"]).iter("track")] == [MARKUP, "=1+"]
    assert f'0: "{MARKUP}"' in (written["yolo"] / "data.yaml").read_text()
    assert (
        json.loads((written["coco"] / "annotations/instances_train.json").read_text())["categories"][0]["name"]
        == MARKUP
    )
    assert [frame.image.shape for frame in pitviper.read(written["video"])] == [(720, 1280, 3)] * 12
    assert len(survey([training])[0].sequences) == 2


def test_aligning_tracking_back_and_marking_an_absence(browser, flown, tmp_path):
    """The thermal camera sees a narrower view, at half the resolution. Both are blank in frames 8 and 9."""
    with VideoWriter(tmp_path / "v.mp4", 30) as visible, VideoWriter(tmp_path / "t.mp4", 30) as thermal:
        for index, image in enumerate(flown[0][:12]):
            visible.write(image := image * np.uint8(index not in (8, 9)), index / 30)
            thermal.write(image[200:700:2, 100:700:2, [2, 2, 2]], index / 30)
    with served(tmp_path / "v.mp4", "--thermal", tmp_path / "t.mp4") as (address, _):
        person = Person(browser, address)
        person.page.click("[data-view=side]")
        expect(person.page.locator("#hint")).to_contain_text("press Align")
        person.page.click("[data-view=align]")
        for x, y in ((160, 300), (640, 560)):
            person.page.mouse.click(*person.place(x, y))
            person.page.mouse.click(*person.place((x - 100) / 2, (y - 200) / 2, "#right"))
        with person.acting():
            person.page.click("#align-apply")
        np.testing.assert_allclose(person.state()["matches"], [[160, 300, 30, 50], [640, 560, 270, 180]], atol=0.05)

        person.goes_to(4)
        person.draws(*flown[1][4])
        person.presses("t")
        equals_the_command_line(person, tmp_path)
        person.goes_to(4)
        person.presses("Shift+t")
        person.sees(0)
        expect(person.page.locator("#templates img")).to_have_count(4)
        person.page.keyboard.press("d")
        person.sees(8)
        person.page.keyboard.press("a")
        person.goes_to(10)
        person.presses("a")
        expect(person.page.locator("#verdict strong")).to_have_text("Absent")
        rows, (sequence,) = (
            list(read_tracks(Path(person.exports("csv")))),
            survey([Path(person.exports("training"))])[0].sequences,
        )
    assert overlap([row.box for row in rows[:8]], flown[1][:8]).min() > 0.6
    assert [row.frame for row in rows[:11] if row.lost] == [8, 9, 10]
    assert sequence.thermal and sequence.alignment and not sequence.present[8:11].any()
    assert person.faults == []
