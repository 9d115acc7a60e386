"""From a stage's maps to one box and one score."""

from functools import cache
from typing import NamedTuple

import numpy as np

from pitviper.geometry import Box, Floats, box_around
from pitviper.runtime.graphs import Exit

RIVAL_SHARE, RIVAL_SCORE = 0.2, 0.12
"""A second peak counts if its top cell reaches this share of the first one's, and it has this score."""


class Peak(NamedTuple):
    box: Box
    """In pixels of the crop."""
    score: float


def peak(scores: Floats) -> tuple[int, int]:
    """The row and column of a map's highest cell."""
    return divmod(int(scores.argmax()), len(scores[0]))


def around(row: int, column: int, radius: int) -> tuple[slice, slice]:
    return slice(max(0, row - radius), row + radius + 1), slice(max(0, column - radius), column + radius + 1)


def peak_score(scores: Floats, row: int, column: int, full_peak: float) -> float:
    """A peak's 3x3 cells, as a share of a perfect peak's. Its top cell alone would halve between cells."""
    return min(1.0, float(scores[around(row, column, 1)].sum()) / full_peak)


@cache
def _preference(cells: int, strength: float) -> Floats:
    hann = np.sin(np.pi * (np.arange(cells) + 0.5) / cells) ** 2
    return np.asarray(1 - strength + strength * np.outer(hann, hann), np.float32)


def best_peaks(found: Exit, window: float, full_peak: float) -> list[Peak]:
    """The best peak, and a second one if there is any.

    Peaks near the crop's centre are preferred by a Hann window of strength `window`.
    """
    first = peak(found.scores * _preference(len(found.scores), window))
    peaks, rest = [_peak_at(found, *first, full_peak)], found.scores.copy()
    rest[around(*first, 1)] = 0
    row, column = peak(rest)
    if rest[row, column] >= max(RIVAL_SHARE * found.scores[first], found.scores[around(row, column, 1)].max()):
        peaks.append(_peak_at(found, row, column, full_peak))
    return peaks if peaks[-1].score > RIVAL_SCORE else peaks[:1]


def _peak_at(found: Exit, row: int, column: int, full_peak: float) -> Peak:
    """The box is the mean over the peak's 3x3 cells, by score, which steadies a target between two cells."""
    rows, columns = around(row, column, 1)
    weights = found.scores[rows, columns].ravel().astype(np.float64) ** 2 + 1e-12
    box = found.boxes[:, rows, columns].reshape(4, -1) @ weights / weights.sum()
    return Peak(box_around(*box.tolist()), peak_score(found.scores, row, column, full_peak))
