"""A tracker's scores over sequences. S counts the sequences, and D the bootstrap's draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.errors import warn
from pitviper.evaluation import conventions, longterm
from pitviper.evaluation.conventions import Convention
from pitviper.evaluation.metrics import IOU_THRESHOLDS, scored_iou
from pitviper.evaluation.results import Track
from pitviper.geometry import Floats, has_size

CURVES = "precision", "normalised_precision", "success"
LONG_TERM_CURVES = "long_term_precision", "long_term_recall"
OFF_TARGET = 0.1
"""The IoU under which a box is off the target."""


class Failure(NamedTuple):
    """The longest stretch that a track spends off a target that can be seen."""

    frame: int
    """Where it starts. If there is none, the frame with the lowest IoU."""
    frames: int


class SequenceScores(NamedTuple):
    """What each sequence adds to a tracker's scores. Every array has S rows."""

    precision: Floats
    normalised_precision: Floats
    success: Floats
    long_term_precision: Floats
    long_term_recall: Floats
    mean_iou: Floats
    counted: Floats
    """Frames that the convention scores."""
    frames: Floats
    seconds: Floats

    def only(self, indices: list[int]) -> "SequenceScores":
        return SequenceScores(*(rows[indices] for rows in self))

    def curves(self, draws: Floats, rule: Convention) -> dict[str, Floats]:
        """(D, thresholds) mean curves. `draws` is (D, S): how often each sequence is taken."""
        rows, weights = self._asdict(), self._weights(draws, rule)
        usual = {kind: _mean(rows[kind], weights * (rows[kind].any(1) | (not rule.drop_zero))) for kind in CURVES}
        return usual | {kind: _mean(rows[kind], draws) for kind in LONG_TERM_CURVES}

    def measures(self, draws: Floats, rule: Convention) -> dict[str, Floats]:
        """(D,) scores, by name."""
        precision, normalised, success, *long_term = self.curves(draws, rule).values()
        areas = {
            "mean": success.mean(1),
            "trapezoid": (success[:, 1:] + success[:, :-1]).mean(1) / 2,
            "exact": _mean(self.mean_iou[:, None], self._weights(draws, rule))[:, 0],
        }
        f_scores = longterm.f_score(*long_term)
        best = np.arange(len(draws)), f_scores.argmax(1)
        return {
            "precision": _at(precision, conventions.pixel_thresholds(rule), rule.pixels),
            "normalised_precision": _at(normalised, conventions.NORMALISED_THRESHOLDS, conventions.NORMALISED_LIMIT),
            "success": areas[rule.area],
            "success_50": _at(success, IOU_THRESHOLDS, 0.5),
            "success_75": _at(success, IOU_THRESHOLDS, 0.75),
            "long_term_precision": long_term[0][best],
            "long_term_recall": long_term[1][best],
            "f_score": f_scores[best],
        }

    @property
    def fps(self) -> float | None:
        """Frames over seconds, in the sequences that were timed."""
        timed = np.isfinite(self.seconds)
        return float(self.frames[timed].sum() / self.seconds[timed].sum()) if timed.any() else None

    def _weights(self, draws: Floats, rule: Convention) -> Floats:
        return draws * (self.counted if rule.pooled else self.counted > 0)


class Scored(NamedTuple):
    """One tracker on a benchmark."""

    per_sequence: SequenceScores
    levels: Floats | None
    """The thresholds of the long-term curves, if the tracker gave scores."""
    boxes: list[Floats]
    """For each sequence, on the rows of its truth."""
    failures: list[Failure]


def score(sequences: list[Sequence], tracks: Callable[[str], list[Track]], rule: Convention) -> Scored:
    """`tracks` gives a sequence's track, or several repeats, which are pooled."""
    pairs, predictions, lengths = [], [], []
    for sequence in sequences:  # a track may be far longer than its truth, so only one sequence's are kept whole
        repeats = tracks(sequence.name)
        pairs.append((sequence, [conventions.on_truth_rows(track, sequence, rule) for track in repeats]))
        predictions.append([longterm.predictions(track, sequence) for track in repeats])
        lengths.append(len(repeats[0].boxes))
    firsts = [(sequence, repeats[0]) for sequence, repeats in pairs]
    _check_starts(firsts)
    levels, rows = longterm.thresholds([one for repeats in predictions for one in repeats]), []
    for (sequence, repeats), predicted, frames in zip(pairs, predictions, lengths, strict=True):
        errors = _pooled_errors(sequence, repeats, rule)
        long_term = np.mean([longterm.precision_and_recall(one, levels) for one in predicted], 0)
        counts = errors.ious.sum() / max(1, len(errors.ious)), len(errors.ious), frames
        rows.append(
            (*conventions.threshold_curves(errors, rule), *long_term, *counts, frames / (repeats[0].fps or np.nan))
        )
    return Scored(
        SequenceScores(*(np.array(column, np.float64) for column in zip(*rows, strict=True))),
        levels if any(track.scores is not None for _, track in firsts) else None,
        [track.boxes for _, track in firsts],
        [_longest_failure(track.boxes, sequence) for sequence, track in firsts],
    )


def _mean(rows: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ rows / weights.sum(1, keepdims=True).clip(min=1e-12))


def _at(curve: Floats, thresholds: Floats, threshold: float) -> Floats:
    return curve[:, np.abs(thresholds - threshold).argmin()]


def _pooled_errors(sequence: Sequence, repeats: list[Track], convention: Convention) -> conventions.FrameErrors:
    each = [conventions.frame_errors(track, sequence, convention) for track in repeats]
    return conventions.FrameErrors(*map(np.concatenate, zip(*each, strict=True)))


def _longest_failure(boxes: Floats, sequence: Sequence) -> Failure:
    rows = np.flatnonzero(sequence.present[: len(boxes)])
    frames, ious = sequence.frame_numbers[rows], scored_iou(boxes[rows], sequence.truth[rows])
    starts, ends = np.flatnonzero(np.diff(ious < OFF_TARGET, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return Failure(int(frames[ious.argmin()]) if len(rows) else 0, 0)
    longest = (ends - starts).argmax()
    return Failure(int(frames[starts[longest]]), int((ends - starts)[longest]) * sequence.stride)


def _check_starts(pairs: list[tuple[Sequence, Track]]) -> None:
    """Warn if most tracks do not start on the true box: their numbers are then probably not x, y, w, h."""
    firsts, truths = np.array([(track.boxes[0], sequence.truth[0]) for sequence, track in pairs]).swapaxes(0, 1)
    astray = has_size(firsts) & has_size(truths) & (scored_iou(firsts, truths) < 0.5)
    if astray.mean() > 0.5:
        warn(f"{pairs[astray.argmax()][1].file} does not start on the true box: are both in x, y, w, h, in pixels?")
