"""From what a thermal camera records, grey, false colour or raw counts, to steady 8-bit contrast."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from pitviper.geometry import Floats, Heat, Pixels

SAMPLES = 6000
TAILS = (0.005, 0.995)
"""Levels are these quantiles of the picture, so stuck pixels and a small fire do not set them."""
INERTIA = 0.9
"""The share of its levels that a frame takes over from the last."""
LEAST_SPAN = 40
"""Of 8-bit levels. A narrower range is mostly noise, and is not stretched further."""
LUMA = np.array([0.114, 0.587, 0.299], np.float32)

Palette = Literal["grey", "brightening", "rainbow"]


@dataclass(frozen=True)
class Tone:
    """How one stream's values map to grey. Black-hot stays black-hot: the network takes both."""

    low: float
    high: float
    palette: Palette

    @classmethod
    def measure(cls, picture: Heat, last: Self | None = None) -> Self:
        """The tone of a frame. After the stream's `last` one, it changes slowly unless the whole scene has."""
        step = max(1, round(math.sqrt(picture.shape[0] * picture.shape[1] / SAMPLES)))
        sample = picture[::step, ::step]
        # A palette shows more of itself as the scene changes, never less.
        palette = "rainbow" if last and last.palette == "rainbow" else _palette(sample)
        palette = last.palette if last and palette == "grey" else palette
        values = np.sort(_values(sample, palette), None)
        low, high = (float(values[round(share * (len(values) - 1))]) for share in TAILS)
        if picture.dtype == np.uint8:
            spare = max(0, LEAST_SPAN - (high - low)) / 2
            low, high = low - spare, high + spare
        if last is None or last.palette != palette:
            return cls(low, high, palette)
        # Raw counts jump when the shutter recalibrates. Easing through that would show a blank picture.
        old, new = last.high - last.low, high - low
        if abs(low - last.low) > old / 2 or new > 4 * old or (new < old / 4 and picture.dtype != np.uint8):
            return cls(low, high, palette)
        return cls(low + INERTIA * (last.low - low), high + INERTIA * (last.high - high), palette)

    def apply(self, picture: Heat) -> Pixels:
        """(H, W) bytes. The levels fall on 24 and 216, and values beyond them fade out instead of clipping."""
        if picture.dtype == np.uint8 and self.palette == "grey":
            return self._curve(np.arange(256, dtype=np.float32)).take(picture if picture.ndim == 2 else picture[..., 1])
        return self._curve(_values(picture, self.palette))

    def _curve(self, values: Floats) -> Pixels:
        share = ((values - self.low) / max(self.high - self.low, 1e-6)).clip(-100, 100)
        inside = share.clip(0, 1)
        beyond = share - inside
        return np.asarray(24.5 + 192 * inside + 192 * beyond / (1 + np.maximum(5 * beyond, -8 * beyond)), np.uint8)


def _palette(picture: Heat) -> Palette:
    """Palettes such as ironbow brighten as they warm. One that passes through green does not."""
    if picture.ndim == 2:
        return "grey"
    blue, green, red = picture.astype(np.int16).transpose(2, 0, 1)
    coloured = np.maximum(np.abs(blue - green), np.abs(red - green)) > 24
    if coloured.mean() < 0.1:  # at most a camera's own symbols
        return "grey"
    return "rainbow" if (green - np.maximum(blue, red) > 40).mean() > 0.01 else "brightening"


def _values(picture: Heat, palette: Palette) -> Floats:
    """One number a pixel that is monotonic in temperature."""
    values = picture.astype(np.float32)
    if picture.ndim == 2:
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0) if picture.dtype.kind == "f" else values
    if palette != "rainbow":
        return values[..., 1] if palette == "grey" else np.asarray(values @ LUMA)
    blue, green, red = values.transpose(2, 0, 1)
    # The hue's angle from green, which is positive towards red, and more so as either end darkens.
    angle = np.arctan2(0.866 * (red - blue), green - (red + blue) / 2)
    return np.asarray(128 + 40 * angle * (1.5 - np.maximum(np.maximum(blue, green), red) / 510))
