"""A tracker's scores over any choice of sequences. S counts the sequences, and D the choices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.errors import warn
from pitviper.evaluation import curves, longterm
from pitviper.evaluation.conventions import Convention
from pitviper.evaluation.metrics import OVERLAP_THRESHOLDS, scored_overlap
from pitviper.evaluation.results import Track
from pitviper.geometry import Floats, has_size

CURVES = "precision", "normalised_precision", "success"
LONG_TERM_CURVES = "long_term_precision", "long_term_recall"
OFF_TARGET = 0.1
"""The overlap under which a box is off the target."""


class Slip(NamedTuple):
    """The longest stretch that a track spends off a target that can be seen."""

    frame: int
    """Where it starts. If there is none, the frame with the least overlap."""
    frames: int


class Tally(NamedTuple):
    """What each sequence adds to a tracker's scores. Every array has S rows."""

    precision: Floats
    normalised_precision: Floats
    success: Floats
    long_term_precision: Floats
    long_term_recall: Floats
    overlap: Floats
    counted: Floats
    """Frames that the convention scores."""
    frames: Floats
    seconds: Floats

    def only(self, indices: list[int]) -> "Tally":
        return Tally(*(rows[indices] for rows in self))

    def curves(self, choices: Floats, rule: Convention) -> dict[str, Floats]:
        """(D, thresholds) mean curves. `choices` is (D, S): how often each sequence is taken."""
        rows, weights = self._asdict(), self._weights(choices, rule)
        usual = {kind: _mean(rows[kind], weights * (rows[kind].any(1) | (not rule.drop_zero))) for kind in CURVES}
        return usual | {kind: _mean(rows[kind], choices) for kind in LONG_TERM_CURVES}

    def measures(self, choices: Floats, rule: Convention) -> dict[str, Floats]:
        """(D,) scores, by name."""
        precision, normalised, success, *long_term = self.curves(choices, rule).values()
        areas = {
            "mean": success.mean(1),
            "trapezoid": (success[:, 1:] + success[:, :-1]).mean(1) / 2,
            "exact": _mean(self.overlap[:, None], self._weights(choices, rule))[:, 0],
        }
        f_scores = longterm.f_score(*long_term)
        best = np.arange(len(choices)), f_scores.argmax(1)
        return {
            "precision": _at(precision, curves.pixel_thresholds(rule), rule.pixels),
            "normalised_precision": _at(normalised, curves.NORMALISED_THRESHOLDS, curves.NORMALISED_LIMIT),
            "success": areas[rule.area],
            "success_50": _at(success, OVERLAP_THRESHOLDS, 0.5),
            "success_75": _at(success, OVERLAP_THRESHOLDS, 0.75),
            "long_term_precision": long_term[0][best],
            "long_term_recall": long_term[1][best],
            "f_score": f_scores[best],
        }

    @property
    def fps(self) -> float | None:
        """Frames over seconds, in the sequences that were timed."""
        timed = np.isfinite(self.seconds)
        return float(self.frames[timed].sum() / self.seconds[timed].sum()) if timed.any() else None

    def _weights(self, choices: Floats, rule: Convention) -> Floats:
        return choices * (self.counted if rule.pooled else self.counted > 0)


class Scored(NamedTuple):
    """One tracker on a benchmark."""

    tally: Tally
    levels: Floats | None
    """The thresholds of the long-term curves, if the tracker gave scores."""
    boxes: list[Floats]
    """For each sequence, on the rows of its truth."""
    slips: list[Slip]


def score(sequences: list[Sequence], tracks: Callable[[str], list[Track]], rule: Convention) -> Scored:
    """`tracks` gives a sequence's track, or several repeats, which are pooled."""
    pairs, claims, lengths = [], [], []
    for sequence in sequences:  # a track may be far longer than its truth, so only one sequence's are kept whole
        repeats = tracks(sequence.name)
        pairs.append((sequence, [curves.on_truth_rows(track, sequence, rule) for track in repeats]))
        claims.append([longterm.claims(track, sequence) for track in repeats])
        lengths.append(len(repeats[0].boxes))
    firsts = [(sequence, repeats[0]) for sequence, repeats in pairs]
    _check_starts(firsts)
    levels, rows = longterm.thresholds([one for repeats in claims for one in repeats]), []
    for (sequence, repeats), claimed, frames in zip(pairs, claims, lengths, strict=True):
        errors = _pooled_errors(sequence, repeats, rule)
        long_term = np.mean([longterm.precision_and_recall(one, levels) for one in claimed], 0)
        counts = errors.overlap.sum() / max(1, len(errors.overlap)), len(errors.overlap), frames
        rows.append((*curves.shares(errors, rule), *long_term, *counts, frames / (repeats[0].fps or np.nan)))
    return Scored(
        Tally(*(np.array(column, np.float64) for column in zip(*rows, strict=True))),
        levels if any(track.scores is not None for _, track in firsts) else None,
        [track.boxes for _, track in firsts],
        [_slip(track.boxes, sequence) for sequence, track in firsts],
    )


def _mean(rows: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ rows / weights.sum(1, keepdims=True).clip(min=1e-12))


def _at(curve: Floats, thresholds: Floats, threshold: float) -> Floats:
    return curve[:, np.abs(thresholds - threshold).argmin()]


def _pooled_errors(sequence: Sequence, repeats: list[Track], convention: Convention) -> curves.Errors:
    each = [curves.frame_errors(track, sequence, convention) for track in repeats]
    return curves.Errors(*map(np.concatenate, zip(*each, strict=True)))


def _slip(boxes: Floats, sequence: Sequence) -> Slip:
    rows = np.flatnonzero(sequence.present[: len(boxes)])
    frames, overlaps = sequence.frame_numbers[rows], scored_overlap(boxes[rows], sequence.truth[rows])
    starts, ends = np.flatnonzero(np.diff(overlaps < OFF_TARGET, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return Slip(int(frames[overlaps.argmin()]) if len(rows) else 0, 0)
    longest = (ends - starts).argmax()
    return Slip(int(frames[starts[longest]]), int((ends - starts)[longest]) * sequence.stride)


def _check_starts(pairs: list[tuple[Sequence, Track]]) -> None:
    """Every tracker starts on the truth. If most of its files do not, their numbers mean something else."""
    firsts, truths = np.array([(track.boxes[0], sequence.truth[0]) for sequence, track in pairs]).swapaxes(0, 1)
    astray = has_size(firsts) & has_size(truths) & (scored_overlap(firsts, truths) < 0.5)
    if astray.mean() > 0.5:
        warn(f"{pairs[astray.argmax()][1].file} does not start on the true box: are both in x, y, w, h, in pixels?")
