"""Text files with a box in each row, and those with a 0 or 1 for each row of one."""

import re
from pathlib import Path

import numpy as np

from pitviper.errors import InputError
from pitviper.geometry import Flags, Floats
from pitviper.tables import read_table, read_text

WIDTHS = 4, 5, 8


def rectangles(rows: Floats) -> Floats:
    """(N, 4) boxes, from rows that start with x, y, w, h, or that hold four corners."""
    if rows.shape[1] != 8:
        return rows[:, :4]
    corners = rows.reshape(-1, 4, 2)
    return np.hstack([corners.min(1), np.ptp(corners, axis=1)])


def from_corners(rows: Floats) -> Floats:
    return np.hstack([rows[:, :2], rows[:, 2:] - rows[:, :2]])


def read_rows(path: Path) -> Floats:
    """Rows of x, y, w, h, perhaps with a score; or of four corners. A first column that counts the rows is dropped."""
    rows = read_table(path, *WIDTHS)
    if not len(rows):
        raise InputError(f"{path} holds no boxes")
    _check_header(path)
    numbered = rows.shape[1] == 5 and rows[0, 0] in (0, 1) and (np.diff(rows[:, 0]) == 1).all()
    return rows[:, 1:] if numbered else rows


def _check_header(path: Path) -> None:
    """A header is skipped, so it must not be one that gives the numbers another meaning."""
    for number, line in enumerate(read_text(path)[:1000].lower().splitlines(), 1):
        words = re.findall(r"\w+", line)
        named = "".join(word[0] for word in words if word in ("x", "y", "w", "h", "width", "height"))
        other = {"x2", "xmax", "x_max", "right", "cx", "xc", "x_center", "center_x"}.intersection(words)
        if (other and len(words) in (4, 5)) or (len(named) == 4 and named != "xywh"):
            raise InputError(f"{path}, line {number}: the columns must be x, y, w, h, not {line[:60]!r}")


def read_truth(path: Path) -> Floats:
    return rectangles(read_rows(path))


def read_flags(path: Path, count: int) -> Flags:
    """`count` whole numbers, in one row or one column, as true where they are not 0."""
    text = read_text(path)
    if stray := re.search(r'[^0-9\s,;"]', text):
        line = text.count("\n", 0, stray.start()) + 1
        raise InputError(f"{path}, line {line}: expected flags, 0 or 1, not {stray[0]!r}")
    flags = np.array([bool(number.strip("0")) for number in re.findall("[0-9]+", text)])
    if len(flags) != count:
        raise InputError(f"{path} has {len(flags)} flags, not {count}")
    return flags
