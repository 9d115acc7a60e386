"""Text files with a box in each row, and those with a 0 or 1 for each row of one."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitviper.errors import STRICT, InputError, Problems
from pitviper.geometry import Flags, Floats, Indices, has_size
from pitviper.labels.trackfile import is_track_file, read_tracks
from pitviper.tables import MAX_FAULTS, named_rows, read_table, read_text, rows_by_line

WIDTHS = 4, 5, 8
MAX_FRAMES = 10**7
NUMBERED = "frame", "x", "y", "w", "h"
SYNONYMS = {"left": "x", "top": "y", "width": "w", "height": "h"}
OTHER_COLUMNS = {"x2", "xmax", "x_max", "right", "cx", "xc", "x_center", "center_x"}


class Labels(NamedTuple):
    rows: Floats
    """One for each frame, from the first."""
    lines: Indices
    """Where each stands in its file."""
    numbered: bool
    """The file names its frames, and so may leave some out."""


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
    if not is_track_file(path):
        return _without_count(path, read_table(path, *WIDTHS))
    first, *others = _targets(path, STRICT).values()
    if others:
        raise InputError(f"{path} must hold one target, not {1 + len(others)}")
    return first.rows


def _without_count(path: Path, rows: Floats) -> Floats:
    header = _header(path)
    if not len(rows):
        raise InputError(f"{path} holds no boxes")
    counts = rows[0, 0] in (0, 1) and (np.diff(rows[:, 0]) == 1).all()
    return rows[:, 1:] if rows.shape[1] == 5 and (header.index("x") > 0 if header else counts) else rows


def read_labels(path: Path, problems: Problems) -> dict[str, Labels]:
    """Each target's, from a user's file. Only those of a track file have names. A bad row has no box."""
    if is_track_file(path):
        return {target: one._replace(rows=one.rows[:, :4]) for target, one in _targets(path, problems).items()}
    known = len(problems.lines)
    numbered = _numbered_rows(path, problems)
    whole = len(problems.lines) == known  # or else a file that counts from 0 may have lost its first row
    written = numbered or rows_by_line(path, *WIDTHS, problems=problems)
    if not written:
        raise InputError(f"{path} holds no boxes")
    rows, lines = np.array(list(written.values())), np.array(list(written))
    boxes = rows[:, 1:] if numbered else _as_truth(path, _without_count(path, rows))
    broken = ~has_size(boxes) & (boxes[:, 2:] != 0).all(1) & (boxes > 0).any(1) & np.isfinite(boxes[:, 2:]).any(1)
    problems.add(
        *(f"{path}, line {line}: a box needs four finite numbers and a positive size" for line in lines[broken])
    )
    if not numbered or (whole and np.array_equal(rows[:, 0], np.arange(len(rows)) + 1)):
        return {"": Labels(boxes, lines, False)}
    return {"": _by_frame(path, zip(lines.tolist(), rows[:, 0].tolist(), boxes.tolist(), strict=True), problems)}


def _column(name: str) -> str:
    return "frame" if re.fullmatch(r"#? ?frame([ _]?(id|index|no|num|number))?", name) else SYNONYMS.get(name, name)


def _numbered_rows(path: Path, problems: Problems) -> dict[int, list[float]]:
    """Frame, x, y, w and h by line, if a header names them: in any order, among any other columns."""
    lines, rows, faults = read_text(path).splitlines(), {}, list[str]()
    for header, line in enumerate(lines[:20]):
        if {"frame", "x", "y"} <= (names := set(map(_column, re.findall(r"\w+", line.lower())))):
            if missing := [name for name in NUMBERED if name not in names]:
                raise InputError(
                    f"{path}, line {header + 1}: the columns must be frame, x, y, w, h, and {missing[0]} is not there"
                )
            for number, cells in named_rows(lines, header, path, faults, _column):
                given = [cells.get(name, "?") for name in NUMBERED]
                try:
                    rows[number] = [float(given[0]), *(map(float, given[1:]) if any(given[1:]) else [np.nan] * 4)]
                except ValueError:
                    faults.append(f"{path}, line {number}: expected 5 numbers, not {lines[number - 1][:60]!r}")
            problems.add(*faults)
            if not rows:
                raise InputError(f"{path} holds no boxes")
            break
    return rows


def _targets(path: Path, problems: Problems) -> dict[str, Labels]:
    """From one of our own track files, with their scores. A frame with the target lost has no box."""
    found = defaultdict(list)
    for row in read_tracks(path, problems):
        found[row.target].append((row.line, row.frame, [np.nan] * 5 if row.lost else [*row.box, row.score]))
    return {target: _by_frame(path, rows, problems) for target, rows in found.items()}


def _by_frame(path: Path, given: Iterable[tuple[int, float, list[float]]], problems: Problems) -> Labels:
    """From each row's line, frame and numbers."""
    placed, faults = dict[int, list[float]](), []
    for line, frame, row in given:
        if not 0 <= frame < MAX_FRAMES or frame % 1:
            faults.append(f"{path}, line {line}: a frame is a whole number from 0, under {MAX_FRAMES}, not {frame:g}")
        elif placed.setdefault(int(frame), [line, *row])[0] != line:
            faults.append(f"{path}, line {line}: frame {frame:g} has a box already")
    (problems if placed else STRICT).add(*faults[:MAX_FAULTS])
    table = np.full((max(placed) + 1, 1 + len(row)), np.nan)
    table[list(placed)] = list(placed.values())
    return Labels(table[:, 1:], np.nan_to_num(table[:, 0]).astype(np.intp), True)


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
    return _as_truth(path, read_rows(path))


def _as_truth(path: Path, rows: Floats) -> Floats:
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
