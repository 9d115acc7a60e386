"""How the whole picture moved between two frames, by phase correlation; and cuts to another scene.

`measure` is quick, and gives tracking one shift. `GroundMotion` also gives zoom and roll, for drawing trails.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pitviper import homography
from pitviper.geometry import Floats, ImageArray, Pixels, Point
from pitviper.media.thermal import has_reading

ROWS, COLUMNS = 64, 96
"""Samples of the whole picture."""
CLOSE_UP = 3
"""A part of the picture is sampled this many times more finely."""
LEAST_PEAK, FIRM_PEAK = 0.2, 0.35
"""Unrelated pictures rarely correlate above the first, and hardly ever above the second."""
CUT_INTERSECTION, DOUBTFUL_INTERSECTION = 0.8, 0.5
"""Under each of those peaks, a picture that shares less of its colours with the last one shows another scene."""
TILE, TILED_WIDTH = 48, 320
"""`GroundMotion` compares tiles of this many pixels, in a copy of the picture that is about this wide."""


class Thumbnail(NamedTuple):
    """What is kept of a picture, to compare the next one with."""

    kind: object
    """The picture's shape and type. Only pictures of one kind can be compared."""
    corner: Point
    """The first sample's pixel."""
    step: Point
    """Pixels from one sample to the next."""
    colours: ImageArray
    spectrum: NDArray[Any]

    @staticmethod
    def of(picture: ImageArray | None, around: Point | None = None) -> "Thumbnail | None":
        """Of the whole picture, or of the part `around` a position. None if there is no picture, or it is too small."""
        if picture is None or min(picture.shape[:2]) < ROWS or max(picture.shape[:2]) < COLUMNS:
            return None
        height, width = picture.shape[:2]
        rows, columns = (ROWS, COLUMNS) if width >= height else (COLUMNS, ROWS)
        down, across = height // rows, width // columns
        if around:
            down = across = math.ceil(min(down, across) / CLOSE_UP)
        middle = around or Point(width / 2, height / 2)
        top = int(min(max(middle.y - rows * down / 2, 0), height - rows * down))
        left = int(min(max(middle.x - columns * across / 2, 0), width - columns * across))
        samples = picture[top::down, left::across][:rows, :columns]
        grey = (samples if samples.ndim == 2 else samples[..., 1]).astype(np.float32)
        if picture.dtype != np.uint8:
            grey = _without_faults(grey)
        kind, colours = (picture.shape, picture.dtype), samples[::2, ::2].copy()
        return Thumbnail(kind, Point(left, top), Point(across, down), colours, _phases(grey))

    def histogram_intersection(self, other: "Thumbnail") -> float:
        """The share of colours in common. Raw thermal counts drift, so they count as alike."""
        if self.colours.dtype != np.uint8 or other.kind != self.kind:
            return 1.0
        return float(np.minimum(_histogram(self.colours), _histogram(other.colours)).sum())


class CameraMotion(NamedTuple):
    shift: Point | None = None
    """Pixels by which the ground has moved. None where that cannot be told."""
    cut: bool = False
    before: Thumbnail | None = None
    after: Thumbnail | None = None


def measure(before: Thumbnail | None, after: Thumbnail | None) -> CameraMotion:
    if before is None or after is None or before.kind != after.kind:
        return CameraMotion(None, False, before, after)
    shift, peak = _correlate(before.spectrum, after.spectrum)
    least = DOUBTFUL_INTERSECTION if peak > LEAST_PEAK else CUT_INTERSECTION
    cut = peak <= FIRM_PEAK and after.histogram_intersection(before) < least
    pixels = Point(shift.x * after.step.x, shift.y * after.step.y) + after.corner - before.corner
    return CameraMotion(pixels if peak > LEAST_PEAK and not cut else None, cut, before, after)


def _phases(grey: Floats) -> NDArray[Any]:
    spectrum = np.fft.rfft2((grey - grey.mean()) * _taper(*grey.shape))
    return np.asarray(spectrum / (np.abs(spectrum) + 1e-3))


def _correlate(before: NDArray[Any], after: NDArray[Any]) -> tuple[Point, float]:
    """The shift in samples, and the height of its peak, which is 1 for a perfect match."""
    surface = np.fft.irfft2(after * before.conj() * _low_pass(*after.shape))
    row, column = divmod(int(surface.argmax()), surface.shape[1])
    shift = Point(_subpixel_peak(surface[row], column), _subpixel_peak(surface[:, column], row))
    return shift, float(surface[row, column])


@cache
def _taper(rows: int, columns: int) -> Floats:
    return np.sqrt(np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1]), dtype=np.float32)


@cache
def _low_pass(rows: int, frequencies: int) -> Floats:
    """The samples are not filtered, so their finest detail is noise."""
    down, across = np.fft.fftfreq(rows), np.fft.rfftfreq(2 * frequencies - 2)
    gain = np.exp(-16 * np.add.outer(down**2, across**2))
    return np.asarray(gain / np.fft.irfft2(gain)[0, 0], np.float32)


def _subpixel_peak(line: Floats, at: int) -> float:
    """The top of the parabola through a peak and its neighbours, as a signed shift on a line that wraps round."""
    length = len(line)
    before, top, after = float(line[at - 1]), float(line[at]), float(line[(at + 1) % length])
    whole = (at + length // 2) % length - length // 2
    return whole + (after - before) / max(2 * (2 * top - before - after), 1e-9)


def _without_faults(counts: Floats) -> Floats:
    """Dead and stuck pixels do not move with the ground, and in raw counts a few of them outweigh it."""
    read = has_reading(counts)
    values = np.sort(counts[read]) if read.any() else np.zeros(1, np.float32)
    low, middle, high = (values[int(share * len(values))] for share in (0.02, 0.5, 0.98))
    return np.where(read & (np.abs(counts - middle) <= 2 * (high - low)), counts, middle)


def _histogram(samples: ImageArray) -> Floats:
    coarse = np.atleast_3d(samples) >> 5
    bins = (coarse @ 8 ** np.arange(coarse.shape[2])).ravel()
    return np.bincount(bins, minlength=512) / len(bins)


class GroundMotion:
    """Follows the ground from each picture to the next, with its zoom, roll and slant."""

    def __init__(self) -> None:
        self._last: tuple[Thumbnail | None, Floats] | None = None

    def update(self, image: Pixels) -> Floats | None:
        """The (3, 3) map from the last picture's pixels to this one's. None if the picture has cut to another scene."""
        step = max(1, round(max(image.shape[:2]) / TILED_WIDTH))
        thumbnail, grey = Thumbnail.of(image), np.asarray(Image.fromarray(image[..., 1]).reduce(step), np.float32)
        last, self._last = self._last, (thumbnail, grey)
        if last is None or last[1].shape != grey.shape or (motion := measure(last[0], thumbnail)).cut:
            return None
        shift = motion.shift or Point()
        matches = step * _tile_matches(last[1], grey, round(shift.x / step), round(shift.y / step))
        fitted = _robust_affine(matches[:, :2], matches[:, 2:], step)
        return homography.similarity(1, 0, shift.x, shift.y) if fitted is None else fitted


def _tile_matches(before: Floats, after: Floats, across: int, down: int) -> Floats:
    """(N, 4): the x and y of each tile that can be matched, before and after. The pictures are roughly so far apart."""
    height, width = before.shape
    matches = []
    for top in range(max(0, -down), height - TILE - max(0, down) + 1, TILE):
        for left in range(max(0, -across), width - TILE - max(0, across) + 1, TILE):
            old, new = before[top:, left:], after[top + down :, left + across :]
            shift, peak = _correlate(_phases(old[:TILE, :TILE]), _phases(new[:TILE, :TILE]))
            if peak > FIRM_PEAK:
                x, y = left + TILE / 2, top + TILE / 2
                matches.append((x, y, x + across + shift.x, y + down + shift.y))
    return np.array(matches).reshape(-1, 4)


def _robust_affine(before: Floats, after: Floats, tolerance: float) -> Floats | None:
    """Tiles on things that move by themselves weigh less and less."""
    if len(before) < 6:
        return None
    predicted: Floats = before + np.median(after - before, axis=0)
    for _ in range(4):
        errors = np.hypot(*(predicted - after).T) / tolerance
        if (matrix := homography.fit(before, after, "affine", 1 / (1 + errors**2) ** 2)) is None:
            break
        predicted = homography.project(matrix, before)
    return matrix
