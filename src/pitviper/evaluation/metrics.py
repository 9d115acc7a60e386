"""One-pass precision and success (Wu et al., CVPR 2013), with absent frames left out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pitviper.geometry import Floats, overlap

OVERLAP_THRESHOLDS = np.linspace(0, 1, 21)
PRECISION_PIXELS = 20


class Accuracy(NamedTuple):
    precision: float
    """The share of frames whose centre is within 20 pixels of the truth's."""
    success: float
    """The area under the curve of the share of frames whose overlap passes a threshold. At best 20/21."""


def accuracy(boxes: Floats, truth: Floats) -> Accuracy:
    """Score (N, 4) boxes against (N, 4) truth, whose NaN rows are absent. A NaN box is a miss."""
    present = np.isfinite(truth).all(1)
    boxes, truth = boxes[present], truth[present]
    errors = np.hypot(*(boxes[:, :2] + boxes[:, 2:] / 2 - truth[:, :2] - truth[:, 2:] / 2).T)
    passed = overlap(boxes, truth).clip(max=1)[:, None] > OVERLAP_THRESHOLDS
    return Accuracy(float((errors <= PRECISION_PIXELS).mean()), float(passed.mean()))


def mean_accuracy(scores: Iterable[Accuracy]) -> Accuracy:
    """Every sequence weighs alike, whatever its length."""
    return Accuracy(*np.mean(list(scores), axis=0).tolist())


def bootstrap_interval(values: Floats, draws: int = 10_000) -> tuple[float, float]:
    """The 95% interval of the mean of one value for each sequence. The same values give the same interval."""
    means = np.random.default_rng(0).choice(values, (draws, len(values))).mean(1)
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
