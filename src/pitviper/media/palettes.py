"""False colour, turned back into one number a pixel that is monotonic in temperature."""

from typing import Literal

import numpy as np

from pitviper.geometry import Floats, ImageArray

Palette = Literal["grey", "brightening", "rainbow"]

LUMA = np.array([0.114, 0.587, 0.299], np.float32)
GREY_PLANE = 2
"""Red, in which a grey picture's hottest parts are often tinted."""


def recognise(sample: ImageArray) -> Palette:
    """Palettes such as ironbow brighten as they warm, through purple. One that passes through green does not."""
    if sample.ndim == 2:
        return "grey"
    blue, green, red = sample.astype(np.int16).transpose(2, 0, 1)
    if (np.maximum(np.abs(blue - green), np.abs(red - green)) > 24).mean() < 0.25:  # at most a camera's own symbols
        return "grey"
    purple = np.count_nonzero(np.minimum(red, blue) - green > 30)
    pure_blue = np.count_nonzero((blue > 200) & (red < 20))
    return "rainbow" if np.count_nonzero(green - red > 40) + pure_blue > purple + 3 else "brightening"


def warmth(picture: ImageArray, palette: Palette) -> Floats:
    values = picture.astype(np.float32)
    if picture.ndim == 2:
        return values
    if palette != "rainbow":
        return values[..., GREY_PLANE] if palette == "grey" else np.asarray(values @ LUMA)
    blue, green, red = values.transpose(2, 0, 1)
    # The hue's angle from green, which is positive towards red, and more so as either end darkens.
    angle = np.arctan2(0.866 * (red - blue), green - (red + blue) / 2)
    return np.asarray(128 + 40 * angle * (1.5 - np.maximum(np.maximum(blue, green), red) / 510))
