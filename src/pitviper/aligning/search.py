"""A coarse search over zoom and turn, with every shift tried at once by FFT."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pitviper import homography
from pitviper.aligning.edges import Grey, edge_field, smoothed
from pitviper.geometry import Floats

WIDTHS = np.geomspace(0.3, 2.2, 41)
"""The thermal picture's diagonal, as a share of the visible one's."""
TURNS = np.radians(np.arange(-12, 13, 4))
DIAGONAL = 180
"""Pixels, of the smaller view on the canvas."""
LEAST_OVERLAP = 0.5


class Candidate(NamedTuple):
    strength: float
    """How far its correlation stands out from that of other shifts, in standard deviations."""
    matrix: Floats


def candidates(pairs: Sequence[tuple[Grey, Grey]]) -> list[Candidate]:
    """The best shift for each zoom and turn, the strongest first. Pairs are visible and thermal."""
    found = [candidate for width in WIDTHS for candidate in _at_width(pairs, width)]
    return sorted(found, key=lambda candidate: -candidate.strength)


def _at_width(pairs: Sequence[tuple[Grey, Grey]], width: float) -> list[Candidate]:
    visible, thermal = (np.array(one.image.size) for one in pairs[0])
    visible_zoom = DIAGONAL / min(1, max(width, 0.6)) / math.hypot(*visible)
    thermal_zoom = visible_zoom * width * math.hypot(*visible) / math.hypot(*thermal)
    larger, smaller = np.sort([visible * visible_zoom, thermal * thermal_zoom], 0)[::-1]
    canvas = 16 * np.ceil((larger + 0.35 * smaller) / 16)
    size = int(canvas[0]), int(canvas[1])

    def centred(zoom: float, turn: float, picture: Floats) -> Floats:
        return homography.similarity(zoom, turn, *(canvas / 2)) @ homography.similarity(1, 0, *(-picture / 2))

    def spectra(camera: int, matrix: Floats) -> tuple[NDArray[np.complexfloating], Floats]:
        fields = [edge_field(pair[camera], matrix, size) for pair in pairs]
        softened = [field + 2 * smoothed(field, 1) for field, _ in fields]  # the truth lies between the steps tried
        return np.fft.fft2(np.array(softened, np.complex64)), fields[0][1].astype(np.float32)

    to_canvas = centred(visible_zoom, 0, visible)
    seen, seen_cover = spectra(0, to_canvas)
    found, overlap = [], None
    for turn in sorted(TURNS, key=abs):
        placed = centred(thermal_zoom, turn, thermal)
        felt, felt_cover = spectra(1, placed)
        if overlap is None:  # a turn hardly changes it
            overlap = np.fft.ifft2(np.fft.fft2(seen_cover) * np.fft.fft2(felt_cover).conj()).real.clip(1)
            allowed = overlap >= min(overlap.max(), LEAST_OVERLAP * min(seen_cover.sum(), felt_cover.sum()))
        scores = np.fft.ifft2((seen * felt.conj()).sum(0)).real / np.sqrt(overlap)
        best = np.array(np.unravel_index(np.where(allowed, scores, -np.inf).argmax(), scores.shape))
        shift = (best[::-1] + canvas / 2) % canvas - canvas / 2
        matrix = np.linalg.inv(to_canvas) @ homography.similarity(1, 0, *shift) @ placed
        found.append(Candidate(float(scores[tuple(best)] / (scores[allowed].std() + 1e-9)), matrix))
    return found
