"""A back end in a few lines, which gives masks, runs under every front without a change to any of them."""

import csv

import numpy as np
import pytest
from PIL import Image

import pitviper
from pitviper.backends.base import Backend
from pitviper.cli import run
from pitviper.tracking.session import BACKENDS

TRUTH = [(10 + 7 * index, 20, 16, 12) for index in range(6)]


class SameColour(Backend):
    """The target is whatever has the colour of the first box's middle."""

    def start(self, scene, box):
        return scene.picture[int(box.y + box.h / 2), int(box.x + box.w / 2)].copy()

    def step(self, state, scene):
        mask = (scene.picture == state).all(2)
        left, top, right, bottom = Image.fromarray(mask).getbbox()
        box = pitviper.Box(left, top, right - left, bottom - top)
        return pitviper.Result(box=box, score=0.75, lost=False, depth=9, time=scene.time, mask=mask)


@pytest.fixture(autouse=True)
def footage(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", SameColour)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip").mkdir()
    for index, (x, y, w, h) in enumerate(TRUTH):
        picture = Image.new("RGB", (96, 64))
        picture.paste("red", (x, y, x + w, y + h))
        picture.save(f"clip/{index}.png")
    np.savetxt("clip/groundtruth.txt", TRUTH, "%d", ",")


def test_its_masks_reach_python():
    tracker, frames = pitviper.Tracker("toy"), list(pitviper.read("clip"))
    tracker.init(frames[0], TRUTH[0])
    mask = tracker.update(frames[1]).mask
    assert mask.shape == (64, 96) and mask.sum() == mask[20:32, 17:33].sum() == 16 * 12


def test_it_runs_through_track(tmp_path):
    assert run(["track", "clip", "--model", "toy", "--box", "10,20,16,12", "--out", "t.csv", "--video", "v.mp4"]) == 0
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [tuple(float(row[key]) for key in "xywh") for row in rows] == TRUTH and rows[-1]["depth"] == "9"


def test_it_cannot_be_guided_and_by_default_says_nothing_of_it(monkeypatch, capsys):
    monkeypatch.delenv("PITVIPER_GUIDE")
    track = ["track", "clip", "--model", "toy", "--box", "10,20,16,12", "--quiet"]
    assert run(track) == 0 and not capsys.readouterr().err
    assert run([*track, "--guide"]) == run(["eval", "clip", "--model", "toy", "--guide"]) == 2
    assert capsys.readouterr().err.count("cannot be guided") == 2


def test_it_runs_through_eval(tmp_path):
    assert run(["eval", "clip", "--model", "toy", "--results", "results", "--workers", "1"]) == 0
    (boxes,) = tmp_path.glob("results/toy-*/clip.txt")
    np.testing.assert_array_equal(np.loadtxt(boxes, delimiter=","), TRUTH)


def test_it_runs_through_the_studio(monkeypatch):
    from pitviper.studio import server
    from pitviper.studio.actions import Action

    def draw_and_track(studio, *_):
        studio.frames.count_frames()
        studio.act(Action(do="draw", target=0, box=TRUTH[0]))
        studio.act(Action(do="forward", target=studio.history.project.targets[0].id))
        with studio.history.changed:
            assert studio.history.changed.wait_for(lambda: not studio.worker.busy, 30)
        boxes.extend(sample.box for sample in studio.history.project.targets[0].samples().values())

    boxes = []
    monkeypatch.setattr(server, "serve", draw_and_track)
    assert run(["studio", "clip", "--model", "toy", "--no-browser"]) == 0
    assert boxes == TRUTH
