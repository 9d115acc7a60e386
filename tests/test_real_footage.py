"""The shipped model, through the public tracker, on real drone sequences."""

import pytest

import pitviper
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.metrics import mean_accuracy
from pitviper.evaluation.passes import one_pass, start_frames

# A little under docs/performance.md: another processor rounds differently, and one slip can decide a sequence.
LEAST_SUCCESS, LEAST_SUCCESS_FROM_THREE_STARTS = 0.57, 0.61


@pytest.fixture(scope="module")
def passes(footage):
    tracker, found = pitviper.Tracker(), []
    for sequence in open_benchmark(footage / "visible").sequences:
        frames = list(sequence.frames())
        found.append([one_pass(tracker, frames, sequence.boxes, start) for start in start_frames(sequence.boxes, 3)])
    assert len(found) == 23
    return found


def test_success_from_the_first_frame(passes):
    assert mean_accuracy(runs[0].accuracy for runs in passes).success >= LEAST_SUCCESS


def test_success_from_three_starts(passes):
    assert mean_accuracy(run.accuracy for runs in passes for run in runs).success >= LEAST_SUCCESS_FROM_THREE_STARTS


def test_every_exit_is_taken_and_the_first_most(passes):
    depths = [result.depth for runs in passes for run in runs for result in run.results]
    assert set(depths) == {1, 2, 4}
    assert depths.count(1) > len(depths) / 2
