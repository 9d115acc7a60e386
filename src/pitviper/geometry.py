"""Boxes and crops: one implementation for training and tracking.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Heat = NDArray[Any]
"""A thermal picture as recorded: (H, W) numbers of any depth, or (H, W, 3) BGR bytes in false colour."""

GREY = 114
"""Fills a crop beyond the picture's edge. The networks take it as their zero."""
Colour = tuple[int, ...]
PLAIN: Colour = (GREY,) * 3


class Box(NamedTuple):
    """Left, top, width and height, in pixels."""

    x: float
    y: float
    w: float
    h: float


def centre(box: Box) -> tuple[float, float]:
    return box.x + box.w / 2, box.y + box.h / 2


def centre_and_size(box: Box) -> tuple[float, float, float, float]:
    """A box as the networks take it."""
    return (*centre(box), box.w, box.h)


def box_around(x: float, y: float, w: float, h: float) -> Box:
    return Box(x - w / 2, y - h / 2, w, h)


def point_of(box: Box) -> complex:
    """Its centre, as x + iy."""
    return complex(*centre(box))


def box_at(point: complex, like: Box) -> Box:
    return box_around(point.real, point.imag, like.w, like.h)


def clamped(x: float, y: float, size: tuple[int, int]) -> tuple[float, float]:
    """The nearest point of a picture of this width and height."""
    return min(max(x, 0), size[0]), min(max(y, 0), size[1])


def side(w: float, h: float) -> float:
    """One length for a target's size: a square's own side, and at least half the longer side of a 6:1 box.

    It is half of the usual Siamese context size, so a template twice as wide holds the target.
    """
    margin = (w + h) / 2
    return math.sqrt((w + margin) * (h + margin)) / 2


def has_size(boxes: Floats) -> Flags:
    """Which of (N, 4) boxes are finite, with a width and a height."""
    return np.asarray(np.isfinite(boxes).all(1) & (boxes[:, 2:] > 0).all(1))


def overlap(first: ArrayLike, second: ArrayLike) -> Floats:
    """Intersection over union of (..., 4) boxes."""
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    extent = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = extent.clip(min=0).prod(-1)
    return np.asarray(shared / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared))


class Window(NamedTuple):
    """A square of a frame, `span` pixels wide around (x, y), seen as a crop of `size` pixels."""

    x: float
    y: float
    span: float
    size: int
    fill: Colour = PLAIN

    def to_crop(self, box: Box) -> Box:
        zoom, half = self.size / self.span, self.size / 2
        return Box((box.x - self.x) * zoom + half, (box.y - self.y) * zoom + half, box.w * zoom, box.h * zoom)

    def to_frame(self, box: Box) -> Box:
        step, half = self.span / self.size, self.size / 2
        return Box((box.x - half) * step + self.x, (box.y - half) * step + self.y, box.w * step, box.h * step)

    def crop(self, image: Pixels) -> Pixels:
        """Cut the window from an (H, W, 3) image, exact to a fraction of a pixel, filled beyond its edges.

        The cost is bounded whatever the span: a wide window is thinned to under three
        samples for each crop pixel before it is filtered.
        """
        stride = max(1, int(self.span / self.size / 1.5))
        count = math.ceil(self.span / stride) + 6  # the filter reads up to two samples past each end
        left, top = self.x - self.span / 2, self.y - self.span / 2
        column, row = math.floor(left) - 2 * stride, math.floor(top) - 2 * stride
        skip_x, skip_y = max(0, -(column // stride)), max(0, -(row // stride))
        inside = image[
            row + skip_y * stride : max(0, row + count * stride) : stride,
            column + skip_x * stride : max(0, column + count * stride) : stride,
        ]
        if inside.strides[1:] != (3, 1):  # NumPy gathers whole planes several times faster than pixels
            inside = np.stack([inside[..., channel] for channel in range(3)], 2)
        if inside.shape[:2] == (count, count):
            samples = Image.frombytes("RGB", (count, count), np.ascontiguousarray(inside).data)
        else:
            samples = Image.new("RGB", (count, count), self.fill)
            if inside.size:
                samples.paste(Image.fromarray(inside), (skip_x, skip_y))
        x, y = (left - column - 0.5) / stride + 0.5, (top - row - 0.5) / stride + 0.5
        region = (x, y, x + self.span / stride, y + self.span / stride)
        return np.asarray(samples.resize((self.size, self.size), Image.Resampling.BILINEAR, region))
