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
from pitviper.records import read_record
from pitviper.tables import Columns, load_table

FORMAT = 1
SHAPE_TOLERANCE = 0.01
"""Pictures whose widths over heights differ by less than this share have the same shape."""

Row = tuple[float, float, float]
Extent = Annotated[int, Field(ge=1)]


class AlignmentFile(BaseModel):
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
        saved = read_record(path, AlignmentFile, "alignment", FORMAT)
        if not saved.sure:
            warn(f'`pitviper align` was unsure of {path}: check its overlay, and if it is right, set "sure" to true')
        return Alignment(_matrix(np.array(saved.homography), path), saved.visible_size, saved.thermal_size)
    return Alignment(_matrix(_read_points_or_matrix(path), path))


def _matrix(numbers: Floats, name: object) -> Floats:
    if not (np.abs(numbers) < 1e9).all():
        raise InputError(f"{name} must hold finite numbers")
    if numbers.shape == (2, 3):
        numbers = np.vstack([numbers, [0, 0, 1]])
    if numbers.ndim == 2 and numbers.shape[1] == 4 and len(numbers) >= 2:
        numbers = _fit_points(numbers[:, 2:], numbers[:, :2], name)
    if numbers.shape != (3, 3):
        raise InputError(f"{name} must be a 3x3 homography, or two or more rows of visible x, y and thermal x, y")
    if abs(numbers[2, 2]) < 1e-12 or not 1e-6 < abs(np.linalg.det(numbers / numbers[2, 2])) < 1e6:
        raise InputError(f"{name} flattens the picture: it cannot be inverted")
    return numbers


CAMERAS = {"visible": "visible|visual|vis|v|rgb|eo|colou?r", "thermal": "thermal|therm|th?|t?ir|infrared|lwir"}
AXES = {"x": "x|u|col|column", "y": "y|v|row"}
LAYOUT = ("visible x", "visible y", "thermal x", "thermal y")
SPELLINGS = {
    f"{camera} {axis}": f"({CAMERAS[camera]})({AXES[axis]})|({AXES[axis]})({CAMERAS[camera]})"
    for camera, axis in map(str.split, LAYOUT)
}
COLUMNS = Columns((LAYOUT,), SPELLINGS | CAMERAS)
MOST_POINTS = 10_000
MOST_CHECKED = 50
OUTLIER_PIXELS = 7
"""Pixels of the coarser camera. A point that the others place further off than this is a mistake."""
KINDS: tuple[tuple[homography.Kind, int], ...] = (("similarity", 2), ("affine", 4), ("homography", 6))
"""Each transform, with the fewest points that it is fitted to. Spare points show whether it really fits better."""


def _read_points_or_matrix(path: Path) -> Floats:
    """(N, 4) visible x, y and thermal x, y, which a header may put in another order; or else a matrix's rows."""
    table = load_table(path, 3, 4, 9, columns=COLUMNS)
    if table.names:
        return table.columns(*LAYOUT)
    return table.rows.reshape(-1, 3) if table.rows.shape == (1, 9) else table.rows


def _fit_points(thermal: Floats, visible: Floats, name: object) -> Floats:
    """The simplest transform that fits. A more general one must halve the median leave-one-out error."""
    if len(thermal) > MOST_POINTS:
        raise InputError(f"{name} has {len(thermal)} points; the limit is {MOST_POINTS}")
    best: tuple[Floats, Floats] | None = None
    for kind, fewest in KINDS:
        matrix = homography.fit(thermal, visible, kind)
        if matrix is not None and len(thermal) >= fewest:
            misses = _leave_one_out_errors(thermal, visible, kind)
            if best is None or np.median(misses) < np.median(best[1]) / 2:
                best = matrix, misses
    if best is None:
        raise InputError(f"the points of {name} coincide: spread them over the picture")
    errors = np.hypot(*(homography.project(best[0], thermal) - visible).T)
    scale = np.sqrt(abs(np.linalg.det(best[0][:2, :2])))
    if errors.max() > OUTLIER_PIXELS * max(1, scale):
        raise InputError(
            f"the points of {name} disagree: point {errors.argmax() + 1} is {errors.max():.0f} pixels from the fit. "
            "Check it; for a slanted view, give six points or more"
        )
    return best[0]


def _leave_one_out_errors(thermal: Floats, visible: Floats, kind: homography.Kind) -> Floats:
    """How far each point is from where the others put it."""
    misses = []
    for index in range(0, len(thermal), 1 + len(thermal) // MOST_CHECKED):
        matrix = homography.fit(np.delete(thermal, index, 0), np.delete(visible, index, 0), kind)
        placed = np.inf if matrix is None else homography.project(matrix, thermal[[index]])[0]
        misses.append(np.hypot(*(placed - visible[index])))
    return np.array(misses)
