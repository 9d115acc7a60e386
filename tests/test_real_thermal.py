"""The shipped model and `align`, on real visible and thermal footage. docs/performance.md gives the method."""

import pytest

pytest.importorskip("cv2")

import alignment
import thermal
from hardships import still_pairs

from pitviper import Tracker

pytestmark = pytest.mark.slow


def scores(trials):
    table = thermal.measure({"": Tracker()}, trials)
    return {row: {name: thermal.success(passes) for name, passes in cells.items()} for row, cells in table.items()}


def mean(cells, but=()):
    kept = [value for name, value in cells.items() if name not in but]
    return sum(kept) / len(kept)


def test_real_sequences_through_each_camera_and_both(footage):
    found = scores(thermal.real_trials(footage / "thermal"))
    assert (len(found["both"]), len(found["thermal"])) == (3, 5)
    assert mean(found["both"]) >= max(0.73, mean(found["visible"]) - 0.02)
    # In thermal, two of the targets touch a lookalike, and another processor's rounding can decide who keeps the box.
    assert mean(found["thermal"], but=["rgbt234_aftertree"]) >= 0.58
    assert mean(found["thermal"], but=["rgbt234_aftertree", "gtot_quarreling", "vot-tir_birds"]) >= 0.74


def test_thermal_carries_the_track_while_visible_is_blind_even_12_pixels_off(footage):
    trials = thermal.blinded_trials(footage / "thermal", offsets=thermal.OFFSETS[:1])
    found = scores(trial for trial in trials if not trial[0].startswith("visible"))
    for how in ("dark", "fog"):
        for name in thermal.HARD:
            assert found[f"both, {how}"][name] >= found["thermal"][name] - 0.05
            assert found[f"both, {how}, 12 px off"][name] >= found["thermal"][name] - 0.10


def test_both_cameras_beat_either_on_staged_flights(footage):
    found = scores(thermal.staged_trials(footage / "pairs", 8))
    assert mean(found["both"]) >= max(mean(found["visible"]), mean(found["thermal"])) + 0.10


def test_align_on_real_pairs(footage):
    for frame in (frame for frame in still_pairs(footage / "pairs") if frame.index in (30, 45)):
        found, back = alignment.trial(frame)
        assert found.problem is None
        assert alignment.distance(found.matrix, back, (640, 480)) < 6  # the pairs are themselves about 4 pixels off


def test_the_guide_does_not_trust_a_blind_camera(footage, guide_weights):
    trials = (trial for trial in thermal.blinded_trials(footage / "thermal", offsets=()) if trial[0] == "both, dark")
    (found,) = thermal.measure({"": Tracker(guide=True)}, trials).values()
    assert len(found) == 2 and min(map(thermal.success, found.values())) > 0.65
