"""Long-term precision, recall and F-score, as the VOT toolkit defines them. They are the same under every convention.

At a threshold, a tracker claims the frames whose score reaches it. The first frame is given, and does not count.
"""

from typing import NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.curves import frame_numbers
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
    """A tracker without scores claims every frame for which it gives a box. `track` is as it was read."""
    frames, labelled = frame_numbers(track, sequence), sequence.frame_numbers
    start = labelled[sequence.present.argmax()]
    scores = np.ones(len(frames)) if track.scores is None else track.scores
    counted = (frames > start) & (frames <= labelled[-1]) & (frames % sequence.stride == 0)
    claimed = counted & has_size(track.boxes) & np.isfinite(scores)
    rows = np.searchsorted(labelled, frames[claimed])
    present = sequence.present[rows] & (labelled[rows] == frames[claimed])
    overlaps = scored_overlap(track.boxes[claimed], sequence.truth[rows]) * present
    return Claims(scores[claimed], overlaps, int(sequence.present[(labelled > start) & (labelled <= frames[-1])].sum()))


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
