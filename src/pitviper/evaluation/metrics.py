"""One-pass precision and success (Wu et al., CVPR 2013), their intervals, and the calibration of scores."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pitviper.geometry import Flags, Floats, iou

IOU_THRESHOLDS = np.linspace(0, 1, 21)
PRECISION_PIXELS = 20
DRAWS = 2000
CORRECT_IOU = 0.5
"""A box counts as correct if its IoU with the truth is over this."""


class Accuracy(NamedTuple):
    precision: float
    """The share of frames whose centre is within 20 pixels of the truth's."""
    success: float
    """The area under the curve of the share of frames whose IoU passes a threshold. At best 20/21."""


def centre_offsets(boxes: Floats, truth: Floats) -> Floats:
    """(N, 2) from the centres of (N, 4) true boxes to those of the others."""
    return np.asarray((boxes[:, :2] + boxes[:, 2:] / 2) - (truth[:, :2] + truth[:, 2:] / 2))


def scored_iou(boxes: Floats, truth: Floats) -> Floats:
    """(N,) IoU, which is 0 where either box is missing."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(iou(boxes, truth)).clip(0, 1)


def accuracy(boxes: Floats, truth: Floats) -> Accuracy:
    """Score (N, 4) boxes against (N, 4) truth less its NaN rows, as `drop-absent` does. A NaN box is a miss."""
    present = np.isfinite(truth).all(1)
    boxes, truth = boxes[present], truth[present]
    errors = np.hypot(*centre_offsets(boxes, truth).T)
    passed = scored_iou(boxes, truth)[:, None] > IOU_THRESHOLDS
    return Accuracy(float((errors <= PRECISION_PIXELS).mean()), float(passed.mean()))


def mean_accuracy(scores: Iterable[Accuracy]) -> Accuracy:
    """Every sequence weighs alike, whatever its length."""
    return Accuracy(*np.mean(list(scores), axis=0).tolist())


def resamples(count: int) -> Floats:
    """(DRAWS, count) how often each sequence is taken in each draw of the bootstrap. The seed is fixed."""
    drawn = np.random.default_rng(0).integers(count, size=(DRAWS, count)) + count * np.arange(DRAWS)[:, None]
    return np.bincount(drawn.ravel(), minlength=DRAWS * count).reshape(DRAWS, count).astype(np.float64)


def interval(values: Floats) -> tuple[float, float]:
    """Where the middle 95% lie."""
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def bootstrap_interval(values: Floats) -> tuple[float, float]:
    """The 95% interval of the mean of one value for each sequence."""
    return interval(resamples(len(values)) @ values / len(values))


def fit_logistic(scores: Floats, right: Flags) -> tuple[float, float]:
    """The middle and slope of the curve from a score to the probability that its box is right.

    By Newton's method. A slight penalty keeps the slope finite if the scores split cleanly.
    """
    inputs, weights, penalty = np.c_[np.ones(len(scores)), scores], np.zeros(2), 0.01 * np.eye(2)
    for _ in range(15):
        probabilities = 1 / (1 + np.exp(-inputs @ weights))
        curvature = inputs.T * probabilities * (1 - probabilities) @ inputs + penalty
        weights += np.linalg.solve(curvature, inputs.T @ (right - probabilities) - penalty @ weights)
    return float(-weights[0] / weights[1]), float(weights[1])
