"""Passes of a tracker over decoded frames: started on the truth, never corrected, and timed."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from pitviper.backends.base import Result
from pitviper.errors import InputError
from pitviper.evaluation.metrics import Accuracy, accuracy
from pitviper.geometry import Floats, Pixels, iou
from pitviper.media.frame import Frame


class TrackerLike(Protocol):
    """`Tracker`, or another tracker with the same two methods."""

    def init(self, frame: Frame | Pixels, box: Iterable[float]) -> object: ...

    def update(self, frame: Frame | Pixels) -> Result: ...


class Pass(NamedTuple):
    accuracy: Accuracy
    results: list[Result]
    """One for each frame after the first."""
    seconds: float
    """Spent in `update`: from frame array to box."""
    ious: Floats
    """The IoU of each result with the truth; NaN where the target is absent."""


def start_frames(truth: Floats, count: int) -> list[int]:
    """Up to `count` labelled frames, from the first, spread evenly through the sequence.

    One failure can decide a pass, so tune on the mean over several starts.
    """
    labelled = np.flatnonzero(np.isfinite(truth[:-1]).all(1))
    if not len(labelled):
        raise InputError("a sequence needs a box before its last frame to start from")
    return sorted({int(labelled[len(labelled) * share // count]) for share in range(count)})


def one_pass(tracker: TrackerLike, frames: Sequence[Frame | Pixels], truth: Floats, start: int = 0) -> Pass:
    """Track from frame `start` to the end. The first frame counts, with the truth as its box."""
    tracker.init(frames[start], truth[start].tolist())
    began = time.perf_counter()
    results = [_without_mask(tracker.update(frame)) for frame in frames[start + 1 :]]
    seconds = time.perf_counter() - began
    boxes = np.array([truth[start], *(result.box for result in results)])
    return Pass(accuracy(boxes, truth[start:]), results, seconds, iou(boxes, truth[start:])[1:])


def _without_mask(result: Result) -> Result:
    """Each is as large as a frame."""
    return result if result.mask is None else replace(result, mask=None)


def exit_shares(results: Iterable[Result]) -> str:
    """How often each exit was taken, as text."""
    counts = Counter(result.depth for result in results)
    return ", ".join(f"depth {depth}: {counts[depth] / counts.total():.0%}" for depth in sorted(counts))
