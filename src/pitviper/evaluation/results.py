"""One tracker's boxes for one sequence, in the files that the field exchanges."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pitviper.datasets.boxfiles import read_result, rectangles
from pitviper.errors import InputError
from pitviper.geometry import Floats, Indices
from pitviper.labels.trackfile import is_track_file
from pitviper.tables import MAX_BYTES, read_table

MOST_REPEATS = 15
"""GOT-10k's file of times has a column for each."""


class Track(NamedTuple):
    file: Path
    boxes: Floats
    """(N, 4) x, y, w, h: one row a frame, or one for each of `frames`."""
    scores: Floats | None = None
    fps: float | None = None
    corners: bool = False
    """The file held corners."""
    frames: Indices | None = None
    """Rising, as the file's frame column has them."""
    from_zero: bool = False
    """They are known to count from 0, as in our own track files."""


def read_track(file: Path, times: Path | None = None, scores: Path | None = None) -> Track:
    if file.suffix.lower() == ".mat":
        (rows, fps), frames = _read_matlab(file), None
    else:
        (rows, _, frames), fps = read_result(file), None
    values = read_table(scores, 1)[:, 0] if scores else rows[:, 4] if rows.shape[1] == 5 else None
    if values is not None and len(values) != len(rows):
        raise InputError(f"{scores} has {len(values)} rows, and {file} has {len(rows)}")
    if times:
        seconds = read_table(times, *range(1, MOST_REPEATS + 1))
        if seconds.shape[1] > 1 and (np.diff(seconds[:, 0]) == 1).all() and len(seconds) > 1:  # a column of frames
            seconds = seconds[:, 1:]
        fps = _usable_rate(1 / seconds[seconds > 0].mean()) if (seconds > 0).any() else None
    from_zero = frames is not None and is_track_file(file)
    return Track(file, rectangles(rows), values, fps, rows.shape[1] == 8, frames, from_zero)


def _usable_rate(fps: Any) -> float | None:
    return float(fps) if isinstance(fps, int | float) and 0 < fps < np.inf else None


def _read_matlab(file: Path) -> tuple[Floats, float | None]:
    """The struct `results`, with `res` and perhaps `fps`; or a file's only variable, as a matrix."""
    from scipy.io import loadmat

    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES // 2**20} MB for a result file")
    try:
        # Toolkits often save their whole workspace, which is slow to read.
        found = loadmat(file, simplify_cells=True, variable_names=["results"])
        found = found if "results" in found else loadmat(file, simplify_cells=True)
        variables = {name: value for name, value in found.items() if name[0] != "_"}
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(f"{file} is damaged, or in MATLAB's format 7.3: save it with -v7") from error
    stored = next(iter(variables.values())) if len(variables) == 1 else variables
    fields = stored if isinstance(stored, dict) else {"res": stored}
    rows, kind = fields.get("res"), str(fields.get("type", "rect"))
    if kind not in ("rect", "4corner"):
        raise InputError(f"{file} holds results of type {kind[:30]}: save them as rect")
    if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "iufc" or rows.shape[1:] not in ((4,), (8,)):
        raise InputError(f"{file} must hold one run, as results.res, with 4 or 8 numbers a row")
    real = np.where(np.isreal(rows).all(1, keepdims=True), rows.real, np.nan).astype(np.float64)
    return real, _usable_rate(fields.get("fps"))


def write_rows(path: Path, rows: Floats, decimals: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, f"%.{decimals}f", ",")
