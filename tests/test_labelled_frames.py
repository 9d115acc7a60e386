"""Labels and results stay with their frames: under any header, numbered from anywhere, sparse, or over damage."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from test_odd_footage import damage, pan

from pitviper import InputError, InputWarning
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.datasets.boxfiles import read_truth
from pitviper.datasets.sources import survey
from pitviper.evaluation import workers
from pitviper.evaluation.conventions import CONVENTIONS
from pitviper.evaluation.results import read_track
from pitviper.evaluation.runs import plan_run, track_sequence
from pitviper.evaluation.scoring import score
from pitviper.media.alignment import as_alignment
from pitviper.runtime.graphs import locate

BOXES = [f"{40 * (7 * frame % 12)},{frame + 5},20,30" for frame in range(12)]
TRACK_FILE = "frame,target,x,y,w,h\n"


def numbered(first=0, step=1, boxes=BOXES):
    return [f"{first + step * row},{box}" for row, box in enumerate(boxes)]


def scores(folder, truth, result):
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data/groundtruth.txt").write_text("\n".join(truth))
    (folder / "result.txt").write_text("\n".join(result))
    rule = CONVENTIONS["drop-absent"]
    scored = score(open_benchmark(folder / "data").sequences, lambda _: [read_track(folder / "result.txt")], rule)
    return {name: value[0] for name, value in scored.per_sequence.measures(np.ones((1, 1)), rule).items()}


@pytest.mark.parametrize(
    "lines",
    [
        numbered(0),
        numbered(1),
        numbered(139),
        sorted(numbered(1)),
        ["frame,x,y,w,h", *sorted(numbered(139))],
        ["Frame ID,Left (px),Top (px),Width,Height,conf", *(f"{row},0.5" for row in numbered()[::-1])],
        [",x,y,w,h", *numbered()],
        ["h,w,y,x", *(",".join(box.split(",")[::-1]) for box in BOXES)],
        ["# x,y,w,h", *(box.replace(",", " ") for box in BOXES)],
        ["Boxes of the car: x, y, w, h in pixels", *BOXES],
        ["x,y,w,h,Remarks", *(f"{box},seen" for box in BOXES)],
        ["Flight 7 by night", *BOXES],
        [f"{box},0.9" for box in BOXES],
    ],
)
def test_a_perfect_result_scores_in_full_in_every_form(tmp_path, lines):
    found = scores(tmp_path, BOXES, lines)
    assert (found["success"], found["f_score"]) == pytest.approx((20 / 21, 1))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["bild,x,y,w,h", *sorted(numbered())], "the column 'bild' is not understood"),
        (["image,x,y,w,h", *(f"a{row}" for row in numbered())], "the column 'image' is not understood"),
        (["a,b,c,d", *BOXES], "line 1: the columns must be x, y, w, h"),
        (["frame,xc,yc,w,h", *numbered()], "line 1: the columns must be frame, x, y, w, h, and x is not there"),
        (["frame,x,y,w,h,left", *(f"{row},1" for row in numbered())], "two columns are x"),
        (["x,y,w,h", "#N/A,1,2,3", *BOXES], "line 2: expected 4 numbers"),
        (["1,5;2;3;4", "1.200;2;3;4"], "line 2: 1.200 is unclear"),
        (["x;y;w;h", "1,5;2;3;4", "1.200;2;3;4"], "line 3: 1.200 is unclear"),
        (numbered(0, 2), "five numbers a row"),
        (["frame,x,y,w,h", *numbered(139)[:5], *numbered(139)[6:]], "from frame 139 to 150"),
    ],
)
def test_a_header_or_frame_column_that_is_not_understood_is_named(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        scores(tmp_path, BOXES, lines)


def test_a_frame_that_a_result_leaves_out_is_a_miss(tmp_path):
    rows = numbered()
    assert scores(tmp_path, BOXES, ["frame,x,y,w,h", *rows[:4], *rows[7:]])["precision"] == pytest.approx(9 / 12)


def test_truth_is_put_in_the_order_of_its_frame_column(tmp_path):
    (tmp_path / "t.txt").write_text("\n".join(["frame,x,y,w,h", *sorted(numbered(1))]))
    assert read_truth(tmp_path / "t.txt")[:, 1].tolist() == list(range(5, 17))


def test_sparse_truth_scores_as_the_same_truth_written_in_full(tmp_path):
    kept, result = (0, 3, 4, 11), [f"{box},{0.9 - row / 20}" for row, box in enumerate(BOXES)]
    full = [box if row in kept else "nan,nan,nan,nan" for row, box in enumerate(BOXES)]
    sparse = scores(tmp_path, ["frame,x,y,w,h", *(numbered()[row] for row in kept)], result)
    assert sparse == scores(tmp_path, full, result) and sparse["long_term_precision"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "header", ["warm_x,warm_y,day_x,day_y", "x1,y1,x2,y2", "thermal x thermal y visible x visible y", "thermal,visible"]
)
def test_a_header_of_points_is_never_passed_over(tmp_path, header):
    (tmp_path / "p.csv").write_text(f"{header}\n0,0,10,20\n100,50,210,120\n")
    with pytest.raises(InputError, match="line 1: the columns must be visible x, visible y, thermal x, thermal y"):
        as_alignment(tmp_path / "p.csv")


@pytest.mark.parametrize("header", ["thermal_col,thermal_row,visible_col,visible_row", "ir_x_px,ir_y_px,rgb_u,rgb_v"])
def test_points_may_be_named_by_column_and_row_or_with_a_unit(tmp_path, header):
    (tmp_path / "p.csv").write_text(f"{header}\n0,0,10,20\n100,50,210,120\n")
    np.testing.assert_allclose(as_alignment(tmp_path / "p.csv").matrix, [[2, 0, 10], [0, 2, 20], [0, 0, 1]], atol=1e-6)


def test_memory_follows_the_rows_and_not_the_frame_numbers(tmp_path):
    rows = ["frame,x,y,w,h", *numbered(5, 800_000)]
    tracemalloc.start()
    found = scores(tmp_path, rows, rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found["precision"] == 1 and peak < 5e6


def test_targets_whose_names_differ_only_in_marks_or_case_are_sequences_of_their_own(tmp_path):
    targets = ["car 1", "car_1", "Car-1", "car_1_2"]
    (tmp_path / "a").mkdir()
    (tmp_path / "a/groundtruth.csv").write_text(TRACK_FILE + "".join(f"0,{n},{len(n)},1,9,9\n" for n in targets))
    names = [one.name for one in open_benchmark(tmp_path).sequences]
    assert names == ["a-car_1-4", "a-car_1", "a-Car_1-3", "a-car_1_2"]


def damaged_sequence(folder, truth, *frames):
    damage(pan(folder / "a.mp4", options={"g": "1"}, count=8), *frames)
    (folder / "a.txt").write_text("\n".join(truth))
    return open_benchmark(folder).sequences[0]


def test_a_run_over_damaged_footage_has_a_row_for_every_frame(tmp_path):
    sequence = damaged_sequence(tmp_path, [f"{30 - frame},14,20,20" for frame in range(8)], 0, 3, 7)
    run = plan_run("hift", None, "cpu", None, tmp_path / "results", False)
    assert track_sequence(run, sequence) == [f"{tmp_path / 'a.mp4'} is damaged: skipped 3 frames (0, 3, 7)"]
    boxes = run.tracks("a")[0].boxes
    assert np.isnan(boxes[:, 0]).nonzero()[0].tolist() == [0, 3, 7] and boxes[1].tolist() == [29, 14, 20, 20]


def test_damaged_frames_keep_their_places_in_a_sequence(tmp_path):
    sequence = damaged_sequence(tmp_path, ["9,9,20,20"] * 8, 0, 3, 7)
    with pytest.warns(InputWarning, match="skipped"):
        held, picked = list(sequence.frames()), list(sequence.frames_at([2, 3, 4, 7, 1]))
    assert [one.index for one in held] == list(range(8))
    assert [round(one.time * 30) for one in held] == [1, 1, 2, 2, 4, 5, 6, 6]
    assert [(one.index, one.image is None) for one in picked] == [(2, 0), (3, 1), (4, 0), (7, 1), (1, 0)]
    np.testing.assert_array_equal(picked[2].image, held[4].image)


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_training_takes_late_labels_with_their_own_frames_and_no_damaged_one(tmp_path):
    store = pytest.importorskip("pitviper.training.footage")
    damaged_sequence(tmp_path, ["frame,x,y,w,h", "3,9,9,20,20", "4,9,9,20,20", "6,9,9,20,20"], 4)
    (sequence,) = survey([tmp_path])[0].sequences
    shots = store.Store(64, 1).frames(*store.clips_of(sequence, None), range)
    assert [sequence.first + shot.frame for shot in shots] == [3, 6] and len(sequence.truth) <= 4


@pytest.mark.parametrize(("platform", "most"), [("win32", 61), ("linux", 100)])
def test_windows_gets_no_more_workers_than_python_allows_there(platform, most):
    """With a mock of the platform and of the pool."""
    with (
        mock.patch.object(workers, "sys", platform=platform),
        mock.patch.object(workers, "ProcessPoolExecutor", side_effect=LookupError) as pool,
        pytest.raises(LookupError),
    ):
        next(workers.work([None] * 100, 128))
    assert pool.call_args.args[0] == most


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_held_out_footage_is_scored_across_a_damaged_frame(tmp_path):
    assessment = pytest.importorskip("pitviper.training.assessment").Assessment([locate("hift")])
    assessment.add([damaged_sequence(tmp_path, ["frame,x,y,w,h", "2,28,14,20,20", "6,24,14,20,20"], 4)])
    assert list(assessment.successes) == ["a"]
