"""One picture of a video, and the limit on its size."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from pitviper.errors import InputError, warn
from pitviper.geometry import ImageArray, Pixels

BAR_LEVEL = 6
MAX_SIDE = 16384
DEFAULT_FPS = 30.0
TIME_SLACK = 0.0006
"""Seconds within which a frame counts as being at a time. MKV keeps only milliseconds."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """One moment, as a player shows it.

    Attributes:
        image: (H, W, 3) BGR bytes. None when there is only a thermal camera.
        thermal: The thermal picture as recorded, in its own pixels: (H, W) numbers of its own
            depth, or (H, W, 3) BGR bytes. None when there is none for this moment.
        index: Its place in the source, from 0.
        time: Seconds since the source's first frame.
        live: It comes from a stream or a camera, so the guide must not delay it.
    """

    image: Pixels | None = field(repr=False)
    thermal: ImageArray | None = field(default=None, repr=False)
    index: int
    time: float
    live: bool = False


class Picture(NamedTuple):
    """What one stream gives, before it is known as visible or thermal."""

    pixels: ImageArray
    number: int
    time: float


def even_index(time: float, fps: float) -> int:
    """The first frame at or after a time, at a steady rate."""
    return max(0, math.ceil((time - min(TIME_SLACK, 0.25 / fps)) * fps))


def size_of(picture: ImageArray) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


def check_size(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{name} is {width}x{height}; the limit is {MAX_SIDE} pixels a side")


def warn_of_counts(source: object) -> None:
    warn(f"{source} is deep grey, and is cut to 8 bits: if it holds raw thermal counts, give it as thermal")


def inside_bars(picture: ImageArray) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the picture within its black bars. All of one that is black throughout."""
    brightest = picture.max(2) if picture.ndim == 3 else picture
    lit = brightest > BAR_LEVEL if picture.dtype == np.uint8 else brightest != 0
    return Image.fromarray(lit).getbbox() or (0, 0, *size_of(picture))
