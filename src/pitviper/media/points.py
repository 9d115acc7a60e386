"""An alignment from points that a person matched in the two pictures."""

from pathlib import Path

import numpy as np

from pitviper import homography
from pitviper.errors import InputError
from pitviper.geometry import Floats
from pitviper.tables import Columns, load_table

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
SLIP = 7
"""Pixels of the coarser camera. A point that the others place further off than this is a mistake."""
KINDS: tuple[tuple[homography.Kind, int], ...] = (("similarity", 2), ("affine", 4), ("homography", 6))
"""Each with the fewest points that it is fitted to. It takes spare ones to tell its shape from their errors."""


def read_points_or_matrix(path: Path) -> Floats:
    """(N, 4) visible x, y and thermal x, y, which a header may put in another order; or else a matrix's rows."""
    table = load_table(path, 3, 4, 9, columns=COLUMNS)
    if table.names:
        return table.columns(*LAYOUT)
    return table.rows.reshape(-1, 3) if table.rows.shape == (1, 9) else table.rows


def through_points(thermal: Floats, visible: Floats, name: object) -> Floats:
    """The simplest map that fits. A freer one must place each point, from the others, much better."""
    if len(thermal) > MOST_POINTS:
        raise InputError(f"{name} has {len(thermal)} points; the limit is {MOST_POINTS}")
    best: tuple[Floats, Floats] | None = None
    for kind, fewest in KINDS:
        matrix = homography.fit(thermal, visible, kind)
        if matrix is not None and len(thermal) >= fewest:
            misses = _misses(thermal, visible, kind)
            if best is None or np.median(misses) < np.median(best[1]) / 2:
                best = matrix, misses
    if best is None:
        raise InputError(f"the points of {name} coincide: spread them over the picture")
    errors = np.hypot(*(homography.project(best[0], thermal) - visible).T)
    if errors.max() > _slip(best[0]):
        raise InputError(
            f"the points of {name} disagree: point {errors.argmax() + 1} is {errors.max():.0f} pixels from the fit. "
            "Check it; for a slanted view, give six points or more"
        )
    return best[0]


def _slip(matrix: Floats) -> float:
    return SLIP * max(1, float(np.sqrt(abs(np.linalg.det(matrix[:2, :2])))))


def _misses(thermal: Floats, visible: Floats, kind: homography.Kind) -> Floats:
    """How far each point is from where the others put it."""
    misses = []
    for index in range(0, len(thermal), 1 + len(thermal) // MOST_CHECKED):
        matrix = homography.fit(np.delete(thermal, index, 0), np.delete(visible, index, 0), kind)
        placed = np.inf if matrix is None else homography.project(matrix, thermal[[index]])[0]
        misses.append(np.hypot(*(placed - visible[index])))
    return np.array(misses)
