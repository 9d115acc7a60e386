"""Each convention on a few frames whose scores were worked out separately."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pitviper import InputError, InputWarning
from pitviper.datasets.benchmarks import Benchmark
from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.conventions import CONVENTIONS
from pitviper.evaluation.metrics import accuracy
from pitviper.evaluation.results import Track, read_track
from pitviper.evaluation.scoring import score
from pitviper.evaluation.summary import summarise
from pitviper.reports.tables import as_text, notes

BOX, FAR, NAN, ZERO = [10, 10, 20, 20], [200, 200, 20, 20], [np.nan] * 4, [0] * 4
PERFECT = 20 / 21


def sequence(truth, name="a", **fields):
    return Sequence(name, Path("truth.txt"), np.array(truth, float), None, **fields)


def track(boxes, scores=None, fps=None):
    return Track(Path("result.mat"), np.array(boxes, float), None if scores is None else np.array(scores), fps)


def summary(convention, sequences, **trackers):
    rule, places = CONVENTIONS[convention], {one.name: place for place, one in enumerate(sequences)}
    scored = {
        name: score(sequences, lambda one, tracks=tracks: [tracks[places[one]]], rule)
        for name, tracks in trackers.items()
    }
    return summarise(Benchmark("test", sequences, convention), scored, rule, [])


def values(convention, sequences, tracks, *measures):
    found = summary(convention, sequences, one=tracks).overall.trackers["one"].measures
    return pytest.approx([found[measure].value for measure in measures or ("precision", "success")])


@pytest.mark.parametrize(
    ("convention", "precision", "hits"),
    [("otb", 5 / 6, 3 / 6), ("lasot", 4 / 6, 2 / 6), ("drop-absent", 3 / 5, 3 / 5), ("vtuav", 2 / 6, 2 / 6)],
)
def test_first_frames_invalid_truth_and_missing_results(convention, precision, hits):
    edge = [0, 10, 20, 20]
    truth = sequence([BOX, BOX, BOX, NAN, edge, BOX], hidden=np.arange(6) == 1)
    boxes = track([NAN, BOX, ZERO, FAR, edge, FAR])
    # The zero box's centre is 28 pixels off. Only otb and lasot replace it by the one before.
    assert values(convention, [truth], [boxes]) == [precision, hits * PERFECT]


def test_otb_leaves_out_a_sequence_whose_curve_is_zero():
    sequences = [sequence([BOX, BOX]), sequence([[0, 9, 9, 9], BOX], "b")]
    tracks = [track([BOX, BOX]), track([NAN, FAR])]
    assert values("otb", sequences, tracks) == [0.75, PERFECT]
    assert values("lasher-rounded", sequences, tracks) == [0.75, PERFECT / 2]


def test_gtot_pools_frames_takes_the_better_truth_and_needs_under_five_pixels():
    five = [13, 14, 20, 20]  # overlap 272/528 passes 11 thresholds: a trapezoid area of 10.5/20
    sequences = [sequence([BOX] * 3, thermal_truth=np.array([BOX, FAR, BOX])), sequence([BOX], "b")]
    tracks = [track([BOX, FAR, five]), track([BOX])]
    assert values("gtot", sequences, tracks) == [3 / 4, (3 * 19.5 + 10.5) / 80]


def test_normalised_precision_goes_by_the_true_size():
    truth = sequence([[10, 10, 100, 10]] * 3)
    boxes = track([[10, 10, 100, 10], [29, 10, 100, 10], [10, 13, 100, 10]])
    assert values("otb", [truth], [boxes], "normalised_precision") == [2 / 3]


def test_vtuav_scores_every_tenth_row_or_rows_already_thinned():
    truth, boxes = sequence([BOX] * 3, stride=10), [BOX] + [FAR] * 9 + [BOX] + [FAR] * 14
    assert values("vtuav", [truth], [track(boxes)]) == [2 / 3, 2 / 3 * PERFECT]
    assert values("vtuav", [truth], [track(boxes[::10])]) == [2 / 3, 2 / 3 * PERFECT]
    with pytest.raises(InputError, match="has 20 rows"):
        values("vtuav", [truth], [track(boxes[:20])])


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("rows", [2, 4])
def test_unequal_lengths_are_refused_by_name_or_cut_with_a_warning(convention, rows):
    arguments, told = (convention, [sequence([BOX] * 3)], [track([BOX] * rows)]), f"result.mat has {rows} rows"
    cut = convention.startswith("rgbt" if rows == 2 else ("rgbt", "las", "gtot", "vtuav"))
    with pytest.warns(InputWarning, match=told) if cut else pytest.raises(InputError, match=told):
        assert values(*arguments, "precision") == [1]


def test_rows_that_pandas_left_empty_are_never_cut_as_a_short_file(tmp_path):
    (tmp_path / "a.csv").write_text("10,10,20,20\n,,,\n10,10,20,20\n")
    with pytest.raises(InputError, match="line 2 is empty"):
        values("rgbt234", [sequence([BOX] * 3)], [read_track(tmp_path / "a.csv")])


def test_long_term_scores_at_the_best_threshold():
    half = [10, 10, 10, 20]
    truth, boxes = sequence([BOX, BOX, BOX, NAN, BOX]), [BOX, BOX, half, BOX, FAR]
    measures = "long_term_precision", "long_term_recall", "f_score"
    assert values("otb", [truth], [track(boxes, [1, 0.9, 0.6, 0.3, 0.2])], *measures) == [0.75, 0.5, 0.6]
    assert values("otb", [truth], [track(boxes)], *measures) == [1.5 / 4, 0.5, 3 / 7]
    assert values("otb", [truth], [track([*boxes[:3], NAN, ZERO])], *measures) == [0.75, 0.5, 0.6]


def test_speed_is_frames_over_seconds_also_by_attribute():
    sequences = [sequence([BOX] * 10, attributes=frozenset({"small"})), sequence([BOX] * 30, "b")]
    found = summary("otb", sequences, one=[track([BOX] * 10, fps=10), track([BOX] * 30, fps=30)])
    assert (found.overall.trackers["one"].fps, found.attributes["small"].trackers["one"].fps) == (20, 10)


def test_a_slip_is_the_start_of_the_longest_stretch_off_the_target():
    truth = sequence([BOX, BOX, BOX, BOX, NAN, BOX, BOX])
    outcome = summary("otb", [truth], one=[track([BOX, FAR, BOX, FAR, BOX, FAR, BOX])]).trackers["one"].sequences["a"]
    assert (outcome.slip_frame, outcome.slip_frames) == (3, 2)


def test_intervals_are_paired_so_a_small_steady_lead_counts_and_a_large_uneven_one_does_not():
    def tracks(hits):
        return [track([BOX] * count + [FAR] * (40 - count)) for count in hits]

    hits = np.arange(12, 32)
    uneven = tracks(hits + np.tile([8, -11], 10))
    sequences = [sequence([BOX] * 40, str(index)) for index in range(20)]
    whole = summary("otb", sequences, uneven=uneven, steady=tracks(hits - 1), best=tracks(hits))
    few = summary("otb", sequences[:3], steady=tracks(hits - 1)[:3], best=tracks(hits)[:3])
    assert notes(whole)[1] == "best leads steady by 0.024 [0.024, 0.024] in success: significant."
    assert [note.split(": ")[-1] for note in notes(whole)[2:]] == ["not significant."] * 2
    assert notes(few)[1].endswith("too few sequences to tell.") and "*" not in "".join(as_text(few))
    found = whole.overall.trackers
    figures = {name: one.measures["precision"] for name, one in found.items()}
    assert [name for name, one in figures.items() if one.tied_with_best] == ["best", "uneven"]
    margin = 1.96 * hits.std() / np.sqrt(20) / 40
    assert figures["best"].interval == pytest.approx(hits.mean() / 40 + np.array([-margin, margin]), abs=0.005)


def test_results_in_corners_are_suspected():
    with pytest.warns(InputWarning, match="does not start on the true box"):
        values("otb", [sequence([BOX] * 2)], [track([[10, 10, 30, 30]] * 2)])


@pytest.mark.filterwarnings("ignore::pitviper.InputWarning", "error::RuntimeWarning")
@given(arrays(float, (2, 5, 4), elements=st.floats()), st.sampled_from(list(CONVENTIONS)))
def test_any_numbers_give_scores_from_0_to_1(numbers, convention):
    found = summary(convention, [sequence(numbers[0], size=(99, 99))], one=[track(numbers[1])])
    assert all(0 <= one.value <= 1 + 1e-9 for one in found.overall.trackers["one"].measures.values())


@given(arrays(float, (2, 9, 4), elements=st.integers(1, 40)))
def test_the_benchmarks_plain_accuracy_is_drop_absent(numbers):
    truth, boxes = numbers
    truth[4], boxes[0] = np.nan, truth[0]
    assert values("drop-absent", [sequence(truth)], [track(boxes)]) == list(accuracy(boxes, truth))
