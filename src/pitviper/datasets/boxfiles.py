"""Text files with a box in each row, and those with a 0 or 1 for each row of one."""

import re
from pathlib import Path

import numpy as np

from pitviper.errors import InputError
from pitviper.geometry import Flags, Floats
from pitviper.tables import read_table, read_text
from pitviper.tracking.trackfile import is_track_file, read_tracks

WIDTHS = 4, 5, 8
MAX_FRAMES = 10**7
SYNONYMS = {"left": "x", "top": "y", "width": "w", "height": "h"}
OTHER_COLUMNS = {"x2", "xmax", "x_max", "right", "cx", "xc", "x_center", "center_x"}


def rectangles(rows: Floats) -> Floats:
    """(N, 4) boxes, from rows that start with x, y, w, h, or that hold four corners."""
    if rows.shape[1] != 8:
        return rows[:, :4]
    corners = rows.reshape(-1, 4, 2)
    return np.hstack([corners.min(1), np.ptp(corners, axis=1)])


def from_corners(rows: Floats) -> Floats:
    return np.hstack([rows[:, :2], rows[:, 2:] - rows[:, :2]])


def read_rows(path: Path) -> Floats:
    """Rows of x, y, w, h, perhaps with a score; or of four corners. A column before x, such as a count, is dropped."""
    if is_track_file(path):
        return _one_track(path)
    rows, header = read_table(path, *WIDTHS), _header(path)
    if not len(rows):
        raise InputError(f"{path} holds no boxes")
    counts = rows[0, 0] in (0, 1) and (np.diff(rows[:, 0]) == 1).all()
    return rows[:, 1:] if rows.shape[1] == 5 and (header.index("x") > 0 if header else counts) else rows


def _one_track(path: Path) -> Floats:
    """From one of our own track files. Frames without a row, or with the target lost, have no box."""
    rows = read_tracks(path)
    if len(targets := {row.target for row in rows}) > 1 or rows[-1].frame >= MAX_FRAMES:
        raise InputError(
            f"{path} must hold one target and under {MAX_FRAMES} frames, not {len(targets)} and {rows[-1].frame + 1}"
        )
    table = np.full((rows[-1].frame + 1, 5), np.nan)
    table[[row.frame for row in rows]] = [[np.nan] * 5 if row.lost else [*row.box, row.score] for row in rows]
    return table


def _header(path: Path) -> list[str]:
    """Its words, if it names x, y, w and h. One that gives the numbers another meaning is refused."""
    for number, line in enumerate(read_text(path)[:1000].lower().splitlines(), 1):
        words = [SYNONYMS.get(word, word) for word in re.findall(r"\w+", line)]
        named = "".join(word for word in words if word in ("x", "y", "w", "h"))
        if (OTHER_COLUMNS.intersection(words) and len(words) in (4, 5)) or (len(named) == 4 and named != "xywh"):
            raise InputError(f"{path}, line {number}: the columns must be x, y, w, h, not {line[:60]!r}")
        if named == "xywh":
            return words
    return []


def read_truth(path: Path) -> Floats:
    rows = read_rows(path)
    if rows.shape[1] == 5 and not _header(path):
        raise InputError(f"{path} has five numbers a row: name them in a header, such as frame,x,y,w,h")
    return rectangles(rows)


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
