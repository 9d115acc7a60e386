"""From coarse candidates to one alignment, and whether to believe it.

Blocks of the two pictures are matched one by one, and a map is fitted to their shifts. It is
sure when many blocks agree with it, and it hardly moves when some of them are left out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pitviper import homography
from pitviper.aligning.edges import Grey, edge_field
from pitviper.aligning.search import candidates
from pitviper.geometry import Floats

BLOCK, STEP, REACH = 36, 18, 6
"""Canvas pixels: a block's side, the step between blocks, and how far each is searched for."""
COARSE, FINE = 240, 460
"""The diagonal of the shared view on the canvas."""
TRIED = 6
AGREE = 1.5
LEAST_BLOCKS, LEAST_SHARE, MOST_DOUBT = 36, 0.15, 0.007


class Estimate(NamedTuple):
    matrix: Floats
    """From thermal to visible pixels."""
    agreeing: int
    blocks: int
    doubt: float
    """How far leaving blocks out moves the picture, as a share of the shared view's diagonal."""

    @property
    def problem(self) -> str | None:
        """Why it is not to be believed, if so."""
        if self.agreeing < max(LEAST_BLOCKS, LEAST_SHARE * self.blocks):
            return f"only {self.agreeing} of {self.blocks} parts of the pictures agree"
        if self.doubt > MOST_DOUBT:
            return "the parts that agree do not pin down the rest of the picture"
        return None


def estimate(pairs: Sequence[tuple[Grey, Grey]]) -> Estimate:
    """One alignment for (visible, thermal) pairs from the same two cameras."""
    outline, starts = homography.corners(pairs[0][1].image.size), list[Floats]()
    for _, matrix in candidates(pairs):
        places = homography.project(matrix, outline)
        apart = (np.abs(homography.project(start, outline) - places).max() for start in starts)
        if len(starts) < TRIED and min(apart, default=math.inf) > 0.06 * math.dist(places[0], places[2]):
            starts.append(matrix)
    rough = (_refined(pairs, _refined(pairs, start, COARSE).matrix, COARSE) for start in starts)
    best = max(rough, key=lambda one: one.agreeing)
    best = _refined(pairs, _refined(pairs, best.matrix, FINE).matrix, FINE)
    freer = _refined(pairs, _refined(pairs, best.matrix, FINE, "homography").matrix, FINE, "homography")
    return freer if freer.problem is None and freer.agreeing > 1.2 * best.agreeing else best


def _refined(
    pairs: Sequence[tuple[Grey, Grey]], matrix: Floats, diagonal: int, kind: homography.Kind = "similarity"
) -> Estimate:
    visible, thermal = (one.image.size for one in pairs[0])
    outline = homography.project(matrix, homography.corners(thermal))
    low, high = outline.min(0).clip(0, visible), outline.max(0).clip(0, visible)
    zoom = diagonal / max(1, math.dist(low, high))
    width, height = np.maximum(zoom * (high - low), BLOCK).astype(int) + 2 * REACH
    to_canvas = homography.similarity(zoom, 0, *(REACH - zoom * low))
    places, shifts, weights = _matches(pairs, to_canvas, to_canvas @ matrix, (width, height))
    found = _robust_fit(places, shifts, weights, kind)
    if found is None:
        return Estimate(matrix, 0, len(places), math.inf)
    agree = np.hypot(*(homography.project(found, places) - places - shifts).T) < AGREE
    doubt = _doubt(places, shifts, weights, kind, found, homography.corners((width, height))) / diagonal
    return Estimate(np.linalg.inv(to_canvas) @ found @ to_canvas @ matrix, int(agree.sum()), len(places), doubt)


def _matches(
    pairs: Sequence[tuple[Grey, Grey]], from_visible: Floats, from_thermal: Floats, size: homography.Size
) -> tuple[Floats, Floats, Floats]:
    """Blocks' (N, 2) centres, their (N, 2) shifts from thermal to visible, and how distinct each shift is."""
    wide, span = BLOCK + 2 * REACH, 2 * REACH + 1
    products = []
    for visible, thermal in pairs:
        (seen, seen_cover), (felt, felt_cover) = (
            edge_field(visible, from_visible, size),
            edge_field(thermal, from_thermal, size),
        )
        around, blocks, cover = (
            sliding_window_view(field, (wide, wide))[::STEP, ::STEP] for field in (seen, felt, seen_cover & felt_cover)
        )
        inner = np.s_[..., REACH:-REACH, REACH:-REACH]
        products.append(np.fft.fft2(around) * np.fft.fft2(blocks[inner], (wide, wide)).conj())
    inside = cover[inner].mean((2, 3)) > 0.7
    scores = np.fft.ifft2(np.sum(products, 0)[inside]).real[:, :span, :span]
    rows, columns = np.divmod(scores.reshape(-1, span * span).argmax(1), span)
    each, row, column = np.arange(len(scores)), rows.clip(1, span - 2), columns.clip(1, span - 2)
    top = scores[each, row, column]
    shifts = [
        place - REACH + ((after - before) / (2 * (2 * top - before - after).clip(1e-6))).clip(-1, 1)
        for place, before, after in (
            (column, scores[each, row, column - 1], scores[each, row, column + 1]),
            (row, scores[each, row - 1, column], scores[each, row + 1, column]),
        )
    ]
    distinct = (top / (scores.std((1, 2)) + 1e-6) - 2).clip(0.05) * (row == rows) * (column == columns) * (top > 0)
    return np.argwhere(inside)[:, ::-1] * STEP + wide / 2, np.stack(shifts, 1), distinct


def _robust_fit(places: Floats, shifts: Floats, weights: Floats, kind: homography.Kind) -> Floats | None:
    """Least squares, weighted ever more narrowly towards the blocks that agree."""
    matrix: Floats | None = np.eye(3)
    for width in np.geomspace(REACH, AGREE, 10):
        if matrix is None or np.count_nonzero(weights) < 6:
            return None
        errors = np.hypot(*(homography.project(matrix, places) - places - shifts).T)
        matrix = homography.fit(places, places + shifts, kind, weights / (1 + (errors / width) ** 2) ** 2)
    return matrix


def _doubt(
    places: Floats, shifts: Floats, weights: Floats, kind: homography.Kind, found: Floats, outline: Floats
) -> float:
    """The most that the corners move, on average, when the blocks on one side of the picture are left out."""
    moves = []
    for side in (*places.T, *-places.T):
        kept = side > np.quantile(side, 1 / 3)
        other = _robust_fit(places[kept], shifts[kept], weights[kept], kind)
        if other is None:
            return math.inf
        moves.append(np.hypot(*(homography.project(other, outline) - homography.project(found, outline)).T).mean())
    return float(max(moves))
