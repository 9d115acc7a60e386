"""Long-term precision, recall and F-score, as the VOT toolkit defines them. They are the same under every convention.

At a threshold, a tracker claims the frames whose score reaches it. The first frame is given, and does not count.
"""

from typing import NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.metrics import scored_overlap
from pitviper.evaluation.results import Track
from pitviper.geometry import Floats, has_size

THRESHOLDS = 100


class Claims(NamedTuple):
    """Of each frame that has a box."""

    scores: Floats
    overlaps: Floats
    """0 where the target is absent."""
    present: int
    """Frames in which it is not, with a box or without."""


def claims(track: Track, sequence: Sequence) -> Claims:
    """A tracker without scores claims every frame for which it gives a box."""
    rows = slice(int(sequence.present.argmax()) + 1, len(track.boxes))
    boxes, present = track.boxes[rows], sequence.present[rows]
    scores = np.ones(len(boxes)) if track.scores is None else track.scores[rows]
    given, overlaps = has_size(boxes) & np.isfinite(scores), scored_overlap(boxes, sequence.truth[rows]) * present
    return Claims(scores[given], overlaps[given], int(present.sum()))


def thresholds(every: list[Claims]) -> Floats:
    """Rising, at even shares of all the scores."""
    scores = np.concatenate([one.scores for one in every])
    return np.unique(np.quantile(scores, np.linspace(0, 1, THRESHOLDS), method="lower")) if len(scores) else np.ones(1)


def precision_and_recall(one: Claims, levels: Floats) -> Floats:
    """(2, thresholds) mean overlaps: over the claimed frames, or 1 if there are none; and over the present ones."""
    order = np.argsort(-one.scores)
    claimed = np.searchsorted(-one.scores[order], -levels, "right")
    total = np.concatenate([[0], one.overlaps[order].cumsum()])[claimed]
    return np.stack([np.where(claimed, total / claimed.clip(min=1), 1), total / max(1, one.present)])


def f_score(precision: Floats, recall: Floats) -> Floats:
    return np.asarray(2 * precision * recall / (precision + recall).clip(min=1e-12))
