"""The camera's own motion near a target, by phase correlation of two small patches; and cuts to another scene.

Roll and zoom move each place differently, so the shift is measured where the target is.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pitviper.geometry import Floats, Heat, Point
from pitviper.media.thermal import has_reading

SAMPLES = 64
SIDES = 14
"""The patch is about this many target sides wide, if the picture allows."""
LEAST_PEAK, FIRM_PEAK = 0.2, 0.35
"""Unrelated patches rarely correlate above the first, and hardly ever above the second."""
CUT_LIKENESS, DOUBTFUL_LIKENESS = 0.8, 0.5
"""A patch that shares less of its colours with the one before is of another scene: under each of those peaks."""

# At this size, a Fourier transform is quickest as two matrix products, which take in the taper and the filter too.
# The complex ones go in bands of rows: a larger product wakes a second thread in OpenBLAS, which then spins on a core.
_HIGHEST = 22
_CYCLES = np.arange(-_HIGHEST, _HIGHEST + 1)
_WAVES = np.exp(-2j * np.pi * np.outer(_CYCLES, np.arange(SAMPLES)) / SAMPLES)
_PASSED = np.exp(-((_CYCLES / (SAMPLES / 4)) ** 2))
"""The samples are not filtered, so the finest detail is noise."""
_DOWN = (_WAVES * np.hanning(SAMPLES + 2)[1:-1] ** 0.5).astype(np.complex64)
_ACROSS = _DOWN[_HIGHEST:].T.copy().view(np.float32)
_UP = (_WAVES.conj().T * _PASSED / _PASSED.sum()).astype(np.complex64)
_BACK = (_UP.conj() * np.where(_CYCLES, 2, 1)).astype(np.complex64)[:, _HIGHEST:].copy().view(np.float32).T
_DOWN_BANDS, _UP_BANDS = _DOWN.reshape(3, -1, SAMPLES), _UP.reshape(4, -1, len(_CYCLES))


class Shift(NamedTuple):
    """Pixels by which the ground has moved. None where that cannot be told."""

    pixels: Point | None = None
    cut: bool = False
    before: "Patch | None" = None
    after: "Patch | None" = None


class Patch(NamedTuple):
    corner: Point
    step: int
    samples: Heat
    spectrum: NDArray[Any]

    @staticmethod
    def take(picture: Heat, middle: Point, step: int) -> "Patch":
        left, top = (
            int(min(max(at - SAMPLES * step / 2, 0), length - SAMPLES * step))
            for at, length in ((middle.x, picture.shape[1]), (middle.y, picture.shape[0]))
        )
        region = picture[top : top + SAMPLES * step : step, left : left + SAMPLES * step : step]
        grey = (region if region.ndim == 2 else region[..., 1]).astype(np.float32)
        if picture.dtype != np.uint8:
            grey = _without_faults(grey)
        spectrum = (_DOWN_BANDS @ ((grey - grey.mean()) @ _ACROSS).view(np.complex64)).reshape(len(_CYCLES), -1)
        return Patch(Point(left, top), step, region[::2, ::2].copy(), spectrum / (np.abs(spectrum) + 1e-3))

    def shift_from(self, last: "Patch") -> Shift:
        surface = (_UP_BANDS @ (self.spectrum * last.spectrum.conj())).reshape(SAMPLES, -1).view(np.float32) @ _BACK
        row, column = divmod(int(surface.argmax()), SAMPLES)
        peak = surface[row, column]
        least = DOUBTFUL_LIKENESS if peak > LEAST_PEAK else CUT_LIKENESS
        if not peak > FIRM_PEAK and self.histogram_intersection(last) < least:
            return Shift(cut=True)
        samples = Point(_subpixel_peak(surface[row], column), _subpixel_peak(surface[:, column], row))
        return Shift(samples * self.step + self.corner - last.corner if peak > LEAST_PEAK else None)

    def histogram_intersection(self, other: "Patch") -> float:
        """The share of colours in common. Raw thermal counts drift, and count as alike."""
        if self.samples.dtype != np.uint8 or other.samples.shape != self.samples.shape:
            return 1.0
        return float(np.minimum(_colours(self.samples), _colours(other.samples)).sum())


def _without_faults(counts: Floats) -> Floats:
    """Dead and stuck pixels do not move with the ground, and in raw counts a few of them outweigh it."""
    read = has_reading(counts)
    values = np.sort(counts[read]) if read.any() else np.zeros(1, np.float32)
    low, middle, high = (values[int(share * len(values))] for share in (0.02, 0.5, 0.98))
    return np.where(read & (np.abs(counts - middle) <= 2 * (high - low)), counts, middle)


def _subpixel_peak(line: Floats, at: int) -> float:
    """Of the parabola through a peak and its neighbours, on a line that wraps round."""
    before, top, after = float(line[at - 1]), float(line[at]), float(line[(at + 1) % SAMPLES])
    return (at + SAMPLES // 2) % SAMPLES - SAMPLES // 2 + (after - before) / max(2 * (2 * top - before - after), 1e-9)


def _colours(samples: Heat) -> Floats:
    coarse = np.atleast_3d(samples) >> 5
    return np.bincount((coarse @ 8 ** np.arange(coarse.shape[2])).ravel(), minlength=512) / (SAMPLES // 2) ** 2


class CameraMotion:
    def __init__(self) -> None:
        self.patch: Patch | None = None
        self._kind: object = None
        self._next: Patch | None = None

    def forget(self) -> None:
        """The next patch will lie elsewhere, which must not pass for a cut."""
        self._next = None

    def measure(self, picture: Heat | None, middle: Point, side: float) -> Shift:
        """Call it once a frame, with the picture whose pixels the box is in."""
        last, kind = self._next, None if picture is None else (picture.shape, picture.dtype)
        before = self.patch
        last, self._kind = last if kind == self._kind else None, kind
        if picture is None or min(picture.shape[:2]) < SAMPLES:
            self.patch = self._next = None
            return Shift()
        widest = min(picture.shape[:2]) // SAMPLES
        step = min(max(round(SIDES * side / SAMPLES), 1), widest)
        self.patch = self._next = patch = Patch.take(picture, middle, last.step if last else step)
        if not 0.7 < step / patch.step < 1.4:
            self._next = Patch.take(picture, middle, step)
        return (patch.shift_from(last) if last else Shift())._replace(before=before, after=patch)
