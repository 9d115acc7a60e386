"""Where a thermal picture lies in the visible one: given as a homography or as matching points, and its file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field

from pitviper import homography
from pitviper.errors import InputError, warn
from pitviper.geometry import Floats
from pitviper.homography import Size
from pitviper.media.points import read_points_or_matrix, through_points
from pitviper.records import read_record

FORMAT = 1
SHAPE_TOLERANCE = 0.01
"""Pictures whose widths over heights differ by less than this share have the same shape."""

Row = tuple[float, float, float]
Extent = Annotated[int, Field(ge=1)]


class Saved(BaseModel):
    """The JSON that `pitviper align` writes."""

    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    homography: tuple[Row, Row, Row]
    visible_size: tuple[Extent, Extent] | None = None
    thermal_size: tuple[Extent, Extent] | None = None
    sure: bool = True


@dataclass(frozen=True, eq=False)
class Alignment:
    """A map from thermal to visible pixels, for pictures of these sizes if they are known.

    Without a matrix, the two cameras show the same view.
    """

    matrix: Floats | None = None
    visible_size: Size | None = None
    thermal_size: Size | None = None

    def between(self, thermal: Size, visible: Size) -> Floats:
        """The (3, 3) map for pictures of these sizes."""
        if self.matrix is None:
            if not same_shape(thermal, visible):
                raise InputError(
                    f"the {_shown(thermal)} thermal picture and the {_shown(visible)} visible one differ in shape, "
                    "so they show different views: give an alignment, which `pitviper align` estimates"
                )
            return homography.stretch(thermal, visible)
        for camera, made, given in (("thermal", self.thermal_size, thermal), ("visible", self.visible_size, visible)):
            if made and not same_shape(made, given):
                raise InputError(f"the alignment is for a {_shown(made)} {camera} picture, not {_shown(given)}")
        before = homography.stretch(thermal, self.thermal_size or thermal)
        matrix = np.asarray(homography.stretch(self.visible_size or visible, visible) @ self.matrix @ before)
        depths = homography.corners(thermal) @ matrix[2, :2] + matrix[2, 2]
        if not (depths / matrix[2, 2] > 0.1).all() or (depths / matrix[2, 2]).max() > 10:
            raise InputError("the alignment tilts the thermal picture beyond belief: is its matrix transposed?")
        outline = homography.project(matrix, homography.corners(thermal))
        if (outline.max(0) <= 0).any() or (outline.min(0) >= visible).any():
            raise InputError(f"the alignment puts the thermal picture outside the {_shown(visible)} visible one")
        return matrix


AlignmentLike = str | os.PathLike[str] | ArrayLike | Alignment


def same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < SHAPE_TOLERANCE


def _shown(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def as_alignment(given: AlignmentLike | None) -> Alignment:
    """From a file, a (3, 3) homography, or (N, 4) matching points: visible x, y, then thermal x, y."""
    if given is None:
        return Alignment()
    if isinstance(given, Alignment):
        return given
    if isinstance(given, str | os.PathLike):
        return _read(Path(given))
    try:
        numbers = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError("an alignment must be a file, a 3x3 homography or rows of matching points") from error
    return Alignment(_matrix(numbers, "the alignment"))


def _read(path: Path) -> Alignment:
    if path.suffix.lower() == ".json":
        saved = read_record(path, Saved, "alignment", FORMAT)
        if not saved.sure:
            warn(f'`pitviper align` was unsure of {path}: check its overlay, and if it is right, set "sure" to true')
        return Alignment(_matrix(np.array(saved.homography), path), saved.visible_size, saved.thermal_size)
    return Alignment(_matrix(read_points_or_matrix(path), path))


def _matrix(numbers: Floats, name: object) -> Floats:
    if not (np.abs(numbers) < 1e9).all():
        raise InputError(f"{name} must hold finite numbers")
    if numbers.shape == (2, 3):
        numbers = np.vstack([numbers, [0, 0, 1]])
    if numbers.ndim == 2 and numbers.shape[1] == 4 and len(numbers) >= 2:
        numbers = through_points(numbers[:, 2:], numbers[:, :2], name)
    if numbers.shape != (3, 3):
        raise InputError(f"{name} must be a 3x3 homography, or two or more rows of visible x, y and thermal x, y")
    if abs(numbers[2, 2]) < 1e-12 or not 1e-6 < abs(np.linalg.det(numbers / numbers[2, 2])) < 1e6:
        raise InputError(f"{name} flattens the picture: it cannot be inverted")
    return numbers
