"""The studio behind its page: what edits do, what is kept, and who is let in."""

import json
import shutil
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("fastapi")

from fastapi.testclient import TestClient

from pitviper import InputError, Model, Tracker, read
from pitviper.cli import run
from pitviper.datasets.exported import find_exported
from pitviper.errors import Problems
from pitviper.media.alignment import Alignment
from pitviper.studio import edits
from pitviper.studio.actions import Action
from pitviper.studio.app import make_app
from pitviper.studio.recording import Recording, Reel
from pitviper.studio.server import Studio
from pitviper.studio.work import Mark, Target

MARK, FRAMES = Mark(1, 1, 9, 9, 1, False, 0, 0), 12


@pytest.fixture
def opened(clip, tmp_path):
    """Opens a studio; `tracked` counts the frames that its trackers see."""
    model = Model()

    class Counting(Tracker):
        def update(self, frame, **more):
            start.tracked.append(frame.index)
            return super().update(frame, **more)

    def start(recording=None):
        studio = Studio(
            Reel(recording or Recording(clip)),
            Alignment(),
            lambda _: Counting(model),
            [],
            tmp_path / "w.json",
            tmp_path / "out",
        )
        studio.actions.reel.count_frames()
        return studio

    start.tracked = []
    return start


def do(studio, what, **more):
    """On the first target. Returns its marks, once all is tracked and saved."""
    desk = studio.actions.desk
    studio.actions(Action(do=what, target=desk.work.targets[0].serial if desk.work.targets else 0, **more))
    while studio.worker.job():
        time.sleep(0.01)
    desk.save()
    return desk.work.targets[0].marks()


def test_a_correction_tracks_again_only_up_to_the_next_one_and_undoing_tracks_nothing(opened, flown):
    studio = opened()
    do(studio, "draw", box=flown[1][0])
    do(studio, "forward")
    before = do(studio, "draw", frame=8, box=flown[1][8])
    opened.tracked.clear()
    after = do(studio, "draw", frame=3, box=flown[1][3])
    assert [frame for frame in range(FRAMES) if after[frame] != before[frame]] == [3, 4, 5, 6, 7]
    assert (do(studio, "undo"), do(studio, "redo"), do(studio, "erase", frame=3)) == (before, after, before)
    assert opened.tracked == [4, 5, 6, 7]


def test_tracking_goes_on_after_a_restart_as_if_unbroken(opened, flown, tmp_path):
    do(studio := opened(), "draw", box=flown[1][0])
    whole = do(studio, "forward")
    with studio.actions.desk.changed:  # its worker may still be saving
        studio.actions.desk.save()
        saved = json.loads((tmp_path / "w.json").read_text())
        del saved["targets"][0]["keys"][0]["forward"][5:]
        (tmp_path / "w.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="changed by another studio"):
        do(studio, "rename", name="late")
    assert "another studio" in client(studio).get("/api/state").json()["unsaved"]
    assert do(opened(), "forward") == whole


def test_what_was_still_to_be_tracked_at_a_kill_is_tracked_after_it(opened, flown):
    do(studio := opened(), "draw", box=flown[1][0])
    whole, desk = do(studio, "forward"), studio.actions.desk
    desk.file.write(edits.untracked(desk.work))
    assert do(opened(), "rename", name="again") == whole


def test_tracking_back_ends_at_an_absence():
    target = edits.with_absence(edits.drawn(edits.drawn(Target("a"), 0, MARK), 10, MARK), (3, 6))
    assert edits.backward(target, 10).keys[1].backward.reach == 3


def test_an_absent_target_does_not_cost_a_detector_the_frame(opened, flown):
    do(studio := opened(), "draw", box=flown[1][0])
    do(studio, "forward")
    do(studio, "absent", frame=2, other=5)
    studio.actions(Action(do="draw", frame=3, box=(9, 9, 40, 40)))
    do(studio, "export", kind="yolo")
    while not (export := studio.actions.exporter.last).done:
        time.sleep(0.01)
    assert export.text == "pictures: 9" and (export.path / "labels/train/frame_000003.txt").read_text().count("\n") == 1


def test_a_failure_while_tracking_is_told_and_stops_it(opened, flown):
    do(studio := opened(), "draw", box=flown[1][0])
    studio.actions.reel.count = 20
    assert len(do(studio, "forward")) == FRAMES
    assert studio.worker.failure[1] == "tracking stopped: the video ends before frame 19"


@given(st.lists(st.tuples(st.sampled_from(["draw", "erase", "forward", "backward"]), st.integers(0, FRAMES - 1))))
def test_legs_never_cross_a_drawn_box_or_leave_the_video(steps):
    target = edits.drawn(Target("a"), 5, MARK)
    for what, frame in steps:
        covered = set(target.marks())
        try:
            more = {"draw": [MARK], "forward": [FRAMES]}.get(what, [])
            target = {"draw": edits.drawn, "erase": edits.erased}.get(what, getattr(edits, what, None))(
                target, frame, *more
            )
        except InputError:
            continue
        bounds = [-1, *(key.frame for key in target.keys), FRAMES]
        for low, key, high in zip(bounds, target.keys, bounds[2:], strict=False):
            assert low < key.frame - key.backward.reach and key.frame + key.forward.reach < high
            for leg, _ in key.legs():
                leg.run.marks += [MARK] * (leg.reach - leg.known)
        assert what == "erase" or covered <= set(target.marks())
        assert what != "forward" or set(range(frame, FRAMES)) <= set(target.marks())


def test_any_frame_is_the_one_that_reading_through_gives(clip):
    reel, frames = Reel(Recording(clip)), list(read(clip))
    for index in (9, 8, 2, 11, 3, 0):
        assert np.array_equal(reel.frame(index).image, frames[index].image)
    with pytest.raises(InputError, match="no frame 12"):
        reel.frame(12)


def test_frames_are_decoded_on_one_thread_whoever_asks(clip):
    reel, keepers = Reel(Recording(clip)), set()
    reel.keep = lambda _: keepers.add(threading.current_thread())
    for index in (9, 2):
        (asker := threading.Thread(target=reel.frame, args=[index])).start()
        asker.join()
    assert len(keepers) == 1


def client(studio, token=None, host="localhost:8765"):
    return TestClient(make_app(studio.actions, studio.worker, token), f"http://{host}")


def test_only_its_own_page_is_let_in_and_only_its_own_files_are_served(opened):
    page = client(opened())
    assert [page.get("/", headers={"Host": host}).status_code for host in ("[::1]:8765", "127.0.0.1")] == [200, 200]
    assert "default-src 'self'" in page.get("/").headers["Content-Security-Policy"]
    for headers in ({"Host": "rebound.example:8765"}, {"Origin": "http://localhost:9"}, {"Origin": "null"}):
        assert page.post("/api/action", json={"do": "undo"}, headers=headers).status_code == 403
    assert page.post("/api/action", json={"do": "undo"}, headers={"Origin": "http://localhost:8765"}).status_code == 200
    for path in ("/%2e%2e/app.py", "/..%2fapp.py", "/docs", "/openapi.json"):
        assert page.get(path).status_code == 404
    assert page.get("/api/download").status_code == 400


def test_bound_wider_it_asks_for_its_token(opened):
    page = client(opened(), "secret", "drone.example:8765")
    assert [page.get(path).status_code for path in ("/", "/api/frames/0/main", "/?token=sécret")] == [401] * 3
    assert page.get("/?token=secret").url.query == b""
    assert page.get("/api/frames/0/main").headers["Content-Type"] == "image/jpeg"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"do": "fly"}, "do: Input should be"),
        ({"do": "draw", "box": [5000, 5000, 9, 9]}, "outside the 1280x720 picture"),
        ({"do": "draw", "frame": 12, "box": [9, 9, 9, 9]}, "no frame 12"),
        ({"do": "forward", "target": 1}, "no longer there"),
        ({"do": "export"}, "nothing to export"),
        ({"do": "align"}, "both cameras"),
        ({"do": "rename", "name": "x" * 70000}, "at most 65536 bytes"),
    ],
)
def test_a_bad_request_gets_its_reason(opened, action, message):
    assert message in client(opened()).post("/api/action", json=action).json()["error"]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("{", "not a valid studio file"),
        ('{"format": 2}', "newer pitviper"),
        ('{"size": [640, 480]}', "of a 640x480 video"),
        ('{"size": [1280, 720], "frames": 30}', "of 30 frames, not 12"),
        ('{"size": [1280, 720], "targets": [{"name": "a"}, {"name": "a"}]}', "cannot both be called a"),
        (
            '{"size": [1280, 720], "targets": [{"name": "a", "keys": [{"frame": 0, "mark": [1,1,-9,9,1,false,0,0]}]}]}',
            "size",
        ),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_alone(clip, tmp_path, capsys, saved, message):
    video = shutil.copy(clip, tmp_path)
    (tmp_path / "flight.mp4.studio.json").write_text(saved)
    assert run(["studio", video, "--no-browser"]) == 2
    assert message in capsys.readouterr().err and (tmp_path / "flight.mp4.studio.json").read_text() == saved


def test_everything_can_be_tracked_again(opened, flown):
    do(studio := opened(), "draw", box=flown[1][0])
    assert do(studio, "forward") == do(studio, "again")
    assert opened.tracked == [*range(1, FRAMES)] * 2


def exported(studio):
    do(studio, "export", kind="training")
    while not (export := studio.actions.exporter.last).done:
        time.sleep(0.01)
    assert export.failure is None
    return export.path


def test_training_takes_the_last_export_though_older_ones_were_deleted(opened, flown, clip, tmp_path):
    (link := tmp_path / "link.m2ts").symlink_to(clip)
    do(studio := opened(Recording(link)), "draw", box=flown[1][0])
    first, _ = exported(studio), exported(studio)
    shutil.rmtree(first)
    last = exported(studio)
    (sequence,) = find_exported((tmp_path / "out").rename(tmp_path / "link-exports"), Problems())
    assert (last.name, sequence.source.parent.name, sequence.source.name) == (
        "link.training-3",
        last.name,
        "video.m2ts",
    )


@pytest.mark.filterwarnings("ignore:.*has not started")
def test_a_training_export_is_blank_where_thermal_is_late(opened, flown, clip):
    do(studio := opened(Recording(clip, clip, thermal_offset=0.1)), "draw", frame=5, box=flown[1][5])
    blank = [np.ptp(frame.thermal) < 9 for frame in read(thermal=exported(studio) / "thermal.mp4")]
    assert len(blank) == 6 and blank[0] and not any(blank[3:])
