"""One picture of a video, and the limit on its size."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from pitviper.errors import InputError, warn
from pitviper.geometry import Heat, Pixels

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
    """

    image: Pixels | None = field(repr=False)
    thermal: Heat | None = field(default=None, repr=False)
    index: int
    time: float


class Picture(NamedTuple):
    """What one stream gives, before it is known as visible or thermal."""

    pixels: Heat
    number: int
    time: float


def even_index(time: float, fps: float) -> int:
    """The first frame at or after a time, at a steady rate."""
    return max(0, math.ceil((time - min(TIME_SLACK, 0.25 / fps)) * fps))


def size_of(picture: Heat) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


def check_size(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{name} is {width}x{height}; the limit is {MAX_SIDE} pixels a side")


def warn_of_counts(source: object) -> None:
    warn(f"{source} is deep grey, and is cut to 8 bits: if it holds raw thermal counts, give it as thermal")
