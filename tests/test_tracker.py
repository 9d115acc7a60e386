import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pitviper
from pitviper.backends.siamese.decoding import early_exit, peak_share
from pitviper.geometry import iou
from pitviper.runtime import graphs
from pitviper.runtime.manifest import ExitRule


@pytest.fixture(scope="module")
def model():
    return pitviper.Model()


def follow(tracker, images, box):
    tracker.init(images[0], box)
    return [tracker.update(image) for image in images[1:]]


def test_it_follows_the_demo_car(model, flown):
    images, boxes = flown
    results = follow(pitviper.Tracker(model), images[::4], boxes[0])
    assert iou([result.box for result in results], boxes[4::4]).min() > 0.7
    assert not any(result.lost for result in results)


def moved(image, box, to=None):
    """The picture with ground in place of the car, and perhaps the car somewhere else."""
    x, y, w, h = (int(value) for value in box)
    changed, car = image.copy(), np.s_[y - 8 : y + h + 8, x - 8 : x + w + 8]
    changed[car] = np.roll(image, 200, axis=0)[car]
    if to:
        changed[to[1] - 8 : to[1] + h + 8, to[0] - 8 : to[0] + w + 8] = image[car]
    return changed


def test_a_vanished_target_is_lost_and_then_found(model, flown):
    (first, second, *_), boxes = flown
    gone, back = follow(pitviper.Tracker(model), [first, moved(first, boxes[0]), second], boxes[0])
    assert gone.lost and gone.score < 0.2
    assert not back.lost and back.score > 0.8
    assert iou(back.box, boxes[1]) > 0.7


def test_a_target_is_found_anywhere_with_a_clean_template(model, flown):
    image, box, tracker = flown[0][0], flown[1][0], pitviper.Tracker(model)
    gone = follow(tracker, [image, *[moved(image, box)] * 20], box)
    assert all(one.lost for one in gone)
    np.testing.assert_array_equal(*tracker.templates)
    back = [tracker.update(moved(image, box, (1100, 40))) for _ in range(8)]
    assert not back[4].lost and iou(back[4].box, box._replace(x=1100, y=40)) > 0.7
    assert [one.lost for one in back] == sorted((one.lost for one in back), reverse=True)  # the leap is not a cut


def test_the_search_moves_with_a_jerk_of_the_camera(model, flown):
    image, box = flown[0][0], flown[1][0]
    (result,) = follow(pitviper.Tracker(model), [image, np.roll(image, (-190, 130), axis=(0, 1))], box)
    assert not result.lost and iou(result.box, box._replace(x=box.x + 130, y=box.y - 190)) > 0.8


@pytest.mark.slow
def test_500_black_frames_are_lost_at_a_bounded_cost(model, flown, monkeypatch):
    tracker, black, calls, run = pitviper.Tracker(model), np.zeros_like(flown[0][0]), [], graphs.Graph.__call__
    before = follow(tracker, flown[0][:5], flown[1][0])[-1]
    monkeypatch.setattr(graphs.Graph, "__call__", lambda graph, known: calls.append(1) or run(graph, known))
    sizes = []
    for _ in range(500):
        result = tracker.update(black)
        assert result.lost and result.box == pytest.approx(before.box)
        (target,) = tracker._session._states.values()
        sizes.append(len(pickle.dumps((target.policy, target.redetector and target.redetector._searched))))
    assert len(calls) <= 2 * 500 + 2 and max(sizes[100:]) <= max(sizes[:100])
    back = [tracker.update(image) for image in flown[0][5:15]][-1]
    assert not back.lost and iou(back.box, flown[1][14]) > 0.6


def test_an_early_exit_skips_the_later_graphs(model, flown, monkeypatch):
    calls, run = [], graphs.Graph.__call__
    monkeypatch.setattr(graphs.Graph, "__call__", lambda graph, known: calls.append(1) or run(graph, known))
    for tau, depth, ran in ((0, 1, 1), (1, 4, 3)):
        tracker = pitviper.Tracker(model, tau=tau)
        tracker.init(flown[0][0], flown[1][0])
        calls.clear()
        assert (tracker.update(flown[0][0]).depth, len(calls)) == (depth, ran)


def test_a_steady_target_gets_the_narrow_window_and_one_that_leaps_gets_the_whole(model, flown):
    image, box, whole, narrow = flown[0][0], flown[1][0], 16, 12
    leap = moved(image, box, (int(box.x) + 70, int(box.y)))
    for tau, expected in ((None, [whole, narrow, whole]), (1, [whole] * 3)):
        tracker = pitviper.Tracker(model, tau=tau)
        tracker.init(image, box)
        seen = [(tracker.update(one), len(tracker.score_map)) for one in (image, image, leap)]
        assert [cells for _, cells in seen] == expected
        assert iou(seen[-1][0].box, box._replace(x=box.x + 70)) > 0.6


def test_the_exit_rule():
    split = np.zeros((8, 8))
    split[0, :2] = 0.6
    assert (peak_share(split, 0), peak_share(split, 1)) == pytest.approx((0.5, 1), abs=1e-5)
    twins = split + split[::-1]

    def depth(scores, **rule):
        return early_exit([graphs.Exit(scores, None, 1), graphs.Exit(scores, None, 2)], ExitRule(**rule), 2).depth

    assert depth(split, least_score=0.5) == 1
    assert depth(split, least_score=0, radius=0) == 2  # the paper's rule
    assert depth(twins, least_score=0.5) == 2
    assert depth(split / 10, least_score=0.5) == 2
    assert depth(split, least_score=0, tau=1) == 2


def test_while_the_target_stays_lost_an_empty_window_gets_only_the_first_stage(model, flown):
    images = [flown[0][0], *[moved(flown[0][0], flown[1][0])] * 4]
    for tau, depths in ((0.99, [4, 1, 1, 1]), (1, [4] * 4)):
        assert [one.depth for one in follow(pitviper.Tracker(model, tau=tau), images, flown[1][0])] == depths


def test_trackers_share_a_model_across_threads(model, flown):
    images, boxes = flown
    starts = [boxes[0], (440, 330, 70, 60), (800, 220, 160, 130)]
    alone = [follow(pitviper.Tracker(model), images, box) for box in starts]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda box: follow(pitviper.Tracker(model), images, box), starts)) == alone


def test_bgra_rgb_grey_and_strided_arrays(model, flown):
    images, box = flown[0][:3], flown[1][0]

    def through(convert):
        return follow(pitviper.Tracker(model), [convert(image) for image in images], box)

    plain = through(np.array)
    assert through(lambda image: np.dstack([image, image[..., 0]])) == plain
    assert through(np.asfortranarray) == plain
    assert follow(pitviper.Tracker(model, rgb=True), [image[..., ::-1] for image in images], box) == plain
    assert through(lambda image: image[..., 2]) == through(lambda image: np.dstack([image[..., 2]] * 3))


def test_times_templates_and_score_map(model, clip, flown):
    tracker, frames = pitviper.Tracker(model), pitviper.read(clip)
    assert (tracker.templates, tracker.score_map) == ((), None)
    assert tracker.init(next(frames), flown[1][0]) == pitviper.Result(
        box=flown[1][0], score=1, lost=False, depth=0, time=0
    )
    assert tracker.update(next(frames)).time == pytest.approx(1 / 30)
    result = tracker.update(next(frames).image, time=7)
    assert result.time == 7
    assert tracker.templates[0].shape == (64, 64, 3)
    assert tracker.score_map.shape == (12, 12)


@pytest.mark.parametrize(
    "frame",
    [None, "a.jpg", np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), np.zeros((3, 9, 9), np.uint8)],
)
def test_a_rejected_frame_or_box_leaves_the_tracker_intact(model, flown, frame):
    images, boxes = flown
    tracker = pitviper.Tracker(model)
    tracker.init(images[0], boxes[0])
    with pytest.raises(pitviper.InputError, match="a frame must"):
        tracker.update(frame)
    for box in ((1, 2, 3), "1234", None, (5, 5, 0, 9), (5, 5, np.nan, 9), (1280, 5, 9, 9), (-9, 5, 9, 9)):
        with pytest.raises(pitviper.InputError, match="box"):
            tracker.init(images[0], box)
    assert [tracker.update(images[1])] == follow(pitviper.Tracker(model), images[:2], boxes[0])


def test_a_second_camera_that_the_model_cannot_take_changes_nothing(flown):
    (images, boxes), refused, plain = flown, pitviper.Tracker("hift"), pitviper.Tracker("hift")
    refused.init(images[0], boxes[0])
    plain.init(images[0], boxes[0])
    with pytest.raises(pitviper.InputError, match="one camera at a time"):
        refused.update(images[1], thermal=images[1][..., 2])
    assert [refused.update(image) for image in images[1:4]] == [plain.update(image) for image in images[1:4]]


def test_misuse_is_named(model, flown):
    with pytest.raises(pitviper.InputError, match="call init"):
        pitviper.Tracker(model).update(flown[0][0])
    with pytest.raises(pitviper.InputError, match="its own threads"):
        pitviper.Tracker(model, threads=2)


@given(st.integers(2, 90), st.integers(2, 90), st.floats(-5, 0.5), st.floats(6, 1e6), st.floats(6, 1e6))
def test_any_frame_and_box_give_a_box_in_the_picture(model, width, height, corner, w, h):
    images = np.random.default_rng(width).integers(0, 256, (3, height, width, 3), np.uint8)
    for result in follow(pitviper.Tracker(model), images, (corner, corner, w, h)):
        x, y, w, h = result.box
        assert 0 <= result.score <= 1
        assert 1 <= w <= width and 1 <= h <= height
        assert -1e-9 <= x + w / 2 <= width + 1e-9 and -1e-9 <= y + h / 2 <= height + 1e-9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99, "new": 1}, "needs a newer pitviper"),
        ({"stages": []}, "not a valid manifest: stages"),
        ({"search_size": 256}, "does not fit"),
        ({"stages": [{"graph": "stage2.onnx", "depth": 2}]}, "does not fit"),
        ({"template_graph": "manifest.json"}, "cannot load the graph"),
    ],
)
def test_a_bad_model_folder_is_named(tmp_path, change, message):
    folder = shutil.copytree(graphs.locate("adtrack"), tmp_path / "model")
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(pitviper.InputError, match=message):
        pitviper.Tracker(folder)


def test_tracking_imports_neither_torch_nor_opencv_and_turns_telemetry_off(clip, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = f"""
import os, sys
seen = []
def hook(event, args):
    if event == "import" and args[0] == "onnxruntime":
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(hook)
from pitviper.cli import run
assert run(["track", {str(clip)!r}, "--box", "251,470,73,59", "--video", "v.mp4"]) == 0
print(seen, sorted({{"torch", "cv2", "onnx"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "['1'] []\n", done.stderr


@pytest.mark.slow
def test_one_thread_leaves_the_other_cores_alone():
    """NumPy's BLAS has threads of its own, which a large product would wake. They spin for a while when they start."""
    code = """if True:
        import time, numpy, pitviper
        image = numpy.random.default_rng(0).integers(256, size=(480, 640, 3), dtype="uint8")
        tracker = pitviper.Tracker()
        tracker.init(image, (300, 200, 40, 40), thermal=image[..., 0])
        time.sleep(0.5)
        others = time.process_time() - time.thread_time()
        for picture in [image] * 10 + [image * 0] * 10:
            tracker.update(picture, thermal=picture[..., 0])
        print(time.process_time() - time.thread_time() - others)
    """
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert float(subprocess.check_output([sys.executable, "-c", code], env=environment)) < 0.01
