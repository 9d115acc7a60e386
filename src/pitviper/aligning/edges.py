"""What a visible and a thermal picture share: where their edges lie and which way they run, but not their sign."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pitviper import homography
from pitviper.geometry import Floats, ImageArray
from pitviper.homography import Size
from pitviper.media.frame import inside_bars
from pitviper.media.thermal import GainControl

Field = NDArray[np.complex64]
"""(H, W): an edge's strength, up to 1, at twice its angle, so that dark-to-light equals light-to-dark."""


class Grey(NamedTuple):
    """A picture to align, and the left, top, right and bottom of what is inside its black bars."""

    image: Image.Image
    content: tuple[int, int, int, int]
    """Bars would match each other perfectly, whatever the pictures between them do."""


def grey(picture: ImageArray, thermal: bool) -> Grey:
    if thermal:
        values = GainControl.measure(picture).apply(picture)
    else:  # the root lifts a night scene's shadows
        values = np.asarray(Image.fromarray(picture[..., ::-1]).convert("L").point(lambda value: (255 * value) ** 0.5))
    return Grey(Image.fromarray(values), inside_bars(picture))


def smoothed(values: NDArray[np.inexact], radius: int) -> NDArray[np.inexact]:
    """The mean over a square of side 2 * radius + 1."""
    for _ in range(2):
        sums = np.pad(values, ((radius + 1, radius), (0, 0)), "edge").cumsum(0)
        values = ((sums[2 * radius + 1 :] - sums[: -2 * radius - 1]) / (2 * radius + 1)).T
    return values


def edge_field(picture: Grey, to_canvas: Floats, size: Size) -> tuple[Field, NDArray[np.bool_]]:
    """A picture's edges as they lie on a canvas, and which of the canvas's pixels it covers."""
    inner = picture.image.crop(picture.content)
    outline = homography.project(to_canvas, homography.corners(inner.size) + picture.content[:2])
    zoom = min(1.0, float(np.linalg.norm(outline[2] - outline[0]) / np.hypot(*inner.size)))
    small = inner.resize(
        (max(1, round(inner.width * zoom)), max(1, round(inner.height * zoom))), Image.Resampling.BILINEAR
    )
    placed = to_canvas @ homography.similarity(1, 0, *picture.content[:2]) @ homography.stretch(small.size, inner.size)
    drawn = homography.resample(small.convert("F"), np.linalg.inv(placed), size, np.nan)
    values = np.pad(np.asarray(drawn), 1, constant_values=np.nan)
    across, down = values[:, 2:] - values[:, :-2], values[2:] - values[:-2]
    gradient = across[:-2] + 2 * across[1:-1] + across[2:] + 1j * (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])
    covered = np.isfinite(gradient)
    squared = np.where(covered, gradient, 0) ** 2
    strength = np.abs(squared)
    field = squared / (strength + smoothed(strength, 5) + 0.25 * strength.sum() / max(1, covered.sum()) + 30)
    # A street is mostly level and upright edges. Without their local mean, those alone do not match.
    return ((field - 0.7 * smoothed(field, 7)) * covered).astype(np.complex64), covered
