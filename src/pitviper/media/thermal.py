"""From what a thermal camera records, grey, false colour or raw counts, to steady 8-bit contrast."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pitviper.geometry import Flags, Floats, ImageArray, Pixels
from pitviper.media.palettes import GREY_PLANE, Palette, recognise, warmth

SAMPLES = 2000
TAILS = (0.005, 0.995)
"""Levels are these quantiles of the picture, so stuck pixels and a small fire do not set them."""
INERTIA = 0.9
"""The share of its levels that a frame takes over from the last."""
LEAST_SPAN = 40
"""Of 8-bit levels. A narrower range is mostly noise, and is not stretched further."""
PALETTE_FRAMES = 15
"""Another palette is believed after this many frames in a row: a banner on the screen is not one."""


@dataclass(frozen=True)
class GainControl:
    """How one stream's values map to grey. Black-hot stays black-hot: the network takes both."""

    low: float
    high: float
    palette: Palette
    contradicted: int = 0
    """Frames in a row that looked like another palette."""

    @classmethod
    def measure(cls, picture: ImageArray, last: Self | None = None) -> Self:
        """The tone of a frame. After the stream's `last` one, it changes slowly unless the whole scene has."""
        sample = picture[_scattered(*picture.shape[:2])]
        palette, contradicted = recognise(sample), 0
        if last and last.high - last.low <= LEAST_SPAN and palette != "grey" == last.palette:
            last = None  # a blank opening tells nothing of the palette
        if last and palette != last.palette and last.contradicted < PALETTE_FRAMES:
            palette, contradicted = last.palette, last.contradicted + 1
        low, high = _levels(sample, palette)
        if last and last.palette == palette:
            # Raw counts jump when the shutter recalibrates. Easing through that would show a blank picture.
            old, new = last.high - last.low, high - low
            if abs(low - last.low) <= old / 2 and new <= 4 * old and (new >= old / 4 or picture.dtype == np.uint8):
                low, high = low + INERTIA * (last.low - low), high + INERTIA * (last.high - high)
        return cls(low, high, palette, contradicted)

    def apply(self, picture: ImageArray) -> Pixels:
        """(H, W) bytes. The levels fall on 24 and 216, and values beyond them fade out instead of clipping."""
        if picture.dtype == np.uint8 and self.palette == "grey":
            levels = picture if picture.ndim == 2 else picture[..., GREY_PLANE]
            return self._curve(np.arange(256, dtype=np.float32)).take(levels)
        values = warmth(picture, self.palette)
        if picture.dtype != np.uint8:
            for shift, axis in ((1, 1), (1, 0), (-1, 1), (-1, 0)):  # a pixel without a reading takes a neighbour's
                if (read := has_reading(values)).all():
                    break
                values = np.where(~read & np.roll(read, shift, axis), np.roll(values, shift, axis), values)
        return self._curve(values)

    def _curve(self, values: Floats) -> Pixels:
        share = np.fmin(np.fmax((values - self.low) / max(self.high - self.low, 1e-6), -100), 100)  # NaN is cold
        inside = share.clip(0, 1)
        beyond = share - inside
        return np.asarray(24.5 + 192 * inside + 192 * beyond / (1 + np.maximum(5 * beyond, -8 * beyond)), np.uint8)


def has_reading(counts: Floats) -> Flags:
    return np.asarray(np.isfinite(counts) & (counts != 0) & (counts != 2**16 - 1))


@lru_cache(maxsize=8)
def _scattered(height: int, width: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """(1, SAMPLES) rows and columns, on a slanted lattice: on an upright one, a dead line would weigh too much."""
    steps = np.arange(SAMPLES)[None]
    return steps * height // SAMPLES, (steps * 0.618034 % 1 * width).astype(np.intp)


def _levels(sample: ImageArray, palette: Palette) -> tuple[float, float]:
    values = warmth(sample, palette).ravel()
    if sample.dtype != np.uint8:
        read = has_reading(values)
        values = values[read] if read.any() else np.zeros(1)
    values = np.sort(values)
    low, high = (float(values[round(share * (len(values) - 1))]) for share in TAILS)
    spare = max(0, LEAST_SPAN - (high - low)) / 2 if sample.dtype == np.uint8 else 0
    return low - spare, high + spare
