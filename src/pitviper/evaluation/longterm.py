"""Long-term precision, recall and F-score, as the VOT toolkit defines them. They are the same under every convention.

At a threshold, a box counts as a prediction if its score reaches it. The first frame is given, and does not count.
"""

from typing import NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.conventions import frame_numbers
from pitviper.evaluation.metrics import scored_iou
from pitviper.evaluation.results import Track
from pitviper.geometry import Floats, has_size

THRESHOLDS = 100


class Predictions(NamedTuple):
    """The score and the IoU of each frame for which the tracker gave a box."""

    scores: Floats
    ious: Floats
    """0 where the target is absent."""
    present: int
    """How many frames show the target."""


def predictions(track: Track, sequence: Sequence) -> Predictions:
    """If the tracker gave no scores, every box scores 1. `track` is as it was read, not cut to the truth's rows."""
    frames, labelled = frame_numbers(track, sequence), sequence.frame_numbers
    start = labelled[sequence.present.argmax()]
    scores = np.ones(len(frames)) if track.scores is None else track.scores
    counted = (frames > start) & (frames <= labelled[-1]) & (frames % sequence.stride == 0)
    predicted = counted & has_size(track.boxes) & np.isfinite(scores)
    rows = np.searchsorted(labelled, frames[predicted])
    present = sequence.present[rows] & (labelled[rows] == frames[predicted])
    ious = scored_iou(track.boxes[predicted], sequence.truth[rows]) * present
    return Predictions(
        scores[predicted], ious, int(sequence.present[(labelled > start) & (labelled <= frames[-1])].sum())
    )


def thresholds(every: list[Predictions]) -> Floats:
    """Rising thresholds, at evenly spaced quantiles of all the scores."""
    scores = np.concatenate([one.scores for one in every])
    return np.unique(np.quantile(scores, np.linspace(0, 1, THRESHOLDS), method="lower")) if len(scores) else np.ones(1)


def precision_and_recall(one: Predictions, levels: Floats) -> Floats:
    """(2, thresholds) mean IoU: over the predicted frames (1 if there are none), and over those with the target."""
    order = np.argsort(-one.scores)
    predicted = np.searchsorted(-one.scores[order], -levels, "right")
    total = np.concatenate([[0], one.ious[order].cumsum()])[predicted]
    return np.stack([np.where(predicted, total / predicted.clip(min=1), 1), total / max(1, one.present)])


def f_score(precision: Floats, recall: Floats) -> Floats:
    return np.asarray(2 * precision * recall / (precision + recall).clip(min=1e-12))
