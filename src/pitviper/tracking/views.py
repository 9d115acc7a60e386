"""One frame as each camera sees it, all in the pixels that boxes are in."""

import math
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from PIL import Image

from pitviper import homography
from pitviper.geometry import GREY, Box, Floats, Heat, Pixels, Window
from pitviper.media.frame import size_of
from pitviper.media.thermal import Tone

Camera = Literal["visible", "thermal"]
GLANCE = 32


class View(Protocol):
    def crop(self, window: Window) -> Pixels:
        """(size, size, 3) bytes for the network."""

    def glance(self, window: Window) -> Heat:
        """A few unfiltered samples of a window, not copied, to tell whether it has changed."""

    def survey(self, step: int, size: homography.Size) -> Pixels:
        """The whole picture of this size, at one pixel in `step`, toned as a crop is."""

    def covers(self, box: Box) -> bool:
        """Whether most of a box is in this camera's field of view."""


@dataclass(frozen=True, eq=False)
class VisibleView:
    image: Pixels

    def crop(self, window: Window) -> Pixels:
        return window.crop(self.image)

    def survey(self, step: int, size: homography.Size) -> Pixels:
        return self.image[min(step // 2, size[1] - 1) :: step, min(step // 2, size[0] - 1) :: step]

    def covers(self, box: Box) -> bool:
        return True

    def glance(self, window: Window) -> Heat:
        return _samples(self.image, window.x, window.y, window.span)


@dataclass(frozen=True, eq=False)
class ThermalView:
    picture: Heat
    tone: Tone
    to_thermal: Floats
    """The homography from the boxes' pixels to the picture's."""

    def crop(self, window: Window) -> Pixels:
        """Only the part under the window is toned, thinned as `Window.crop` thins it."""
        half = window.span / 2
        matrix = self.to_thermal @ homography.similarity(window.span / window.size, 0, window.x - half, window.y - half)
        outline = homography.project(matrix, homography.corners((window.size, window.size)))
        step = math.dist(outline[0], outline[2]) / (window.size * math.sqrt(2))
        stride, shrink = max(1, int(step / 1.5)), 2 if step > 1.5 else 1
        left, top = np.floor(outline.min(0) - 3 * stride).clip(0).astype(int)
        right, bottom = np.ceil(outline.max(0) + 3 * stride).clip(0).astype(int)
        region = self.picture[top:bottom:stride, left:right:stride]
        if not region.size:
            return np.full((window.size, window.size, 3), GREY, np.uint8)
        toned, zoom = Image.fromarray(self.tone.apply(region)).reduce(shrink), 1 / (stride * shrink)
        x, y = ((stride / 2 - 0.5 - edge) * zoom for edge in (left, top))
        crop = homography.resample(toned, homography.similarity(zoom, 0, x, y) @ matrix, (window.size,) * 2, GREY)
        return np.asarray(crop.convert("RGB"))

    def survey(self, step: int, size: homography.Size) -> Pixels:
        columns, rows = (math.ceil(length / step) for length in size)
        count = max(columns, rows)
        return self.crop(Window(count * step / 2, count * step / 2, count * step, count))[:rows, :columns]

    def covers(self, box: Box) -> bool:
        inner = homography.project(self.to_thermal, (0.15 + 0.7 * homography.corners((1, 1))) * box[2:] + box[:2])
        return bool((inner >= 0).all() and (inner <= size_of(self.picture)).all())

    def glance(self, window: Window) -> Heat:
        x, y, depth = self.to_thermal @ (window.x, window.y, 1)
        return _samples(
            self.picture, x / depth, y / depth, window.span * math.hypot(*self.to_thermal[:2, 0]) / abs(depth)
        )


def _samples(picture: Heat, x: float, y: float, span: float) -> Heat:
    """About GLANCE x GLANCE pixels of one channel, spread over a square."""
    rows, columns = (
        slice(max(0, int(middle - span / 2)), max(0, int(middle + span / 2)), max(1, int(span / GLANCE)))
        for middle in (y, x)
    )
    return picture[rows, columns] if picture.ndim == 2 else picture[rows, columns, 1]
