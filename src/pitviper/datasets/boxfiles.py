"""Text files with a box in each row, and the files of 0 or 1 flags that go with them."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitviper.errors import STRICT, InputError, Problems
from pitviper.geometry import Flags, Floats, Indices, has_size
from pitviper.labels.trackfile import is_track_file, read_tracks
from pitviper.tables import MAX_FAULTS, Columns, Table, load_table, read_text

WIDTHS = 4, 5, 8
MAX_FRAMES = 10**7
BOX, CORNERS = ("x", "y", "w", "h"), ("x", "y", "x2", "y2", "x3", "y3", "x4", "y4")
COLUMNS = Columns(
    (BOX, CORNERS),
    {
        "frame": "frame(id|idx|index|no|nr|num|number)?",
        "x": "(b?b|b?box)?(x|x[01]|xmin|left|xtl|topleftx)",
        "y": "(b?b|b?box)?(y|y[01]|ymin|top|ytl|toplefty)",
        "w": "(b?b|b?box)?(w|width)",
        "h": "(b?b|b?box)?(h|height)",
        "score": "score|conf|confidence|prob|probability",
        **{name: name for name in CORNERS[2:]},
    },
)


class Labels(NamedTuple):
    """One target's rows, in the order of their frames."""

    rows: Floats
    """x, y, w, h, perhaps with a score after them; or four corners."""
    lines: Indices
    """Each row's line number in the file."""
    frames: Indices | None = None
    """Each row's frame, if the file has a frame column. Only such a file can leave frames out."""

    @property
    def frame_numbers(self) -> Indices:
        return np.arange(len(self.rows)) if self.frames is None else self.frames

    def at(self, frames: Indices) -> "Labels":
        """The labels padded to `frames`, which must include the labelled ones. The added rows are NaN."""
        rows, lines = np.full((len(frames), self.rows.shape[1]), np.nan), np.zeros(len(frames), np.intp)
        places = np.searchsorted(frames, self.frame_numbers)
        rows[places], lines[places] = self.rows, self.lines
        return Labels(rows, lines, frames)


def rectangles(rows: Floats) -> Floats:
    """(N, 4) boxes, from rows that start with x, y, w, h, or that hold four corners."""
    if rows.shape[1] != 8:
        return rows[:, :4]
    corners = rows.reshape(-1, 4, 2)
    return np.hstack([corners.min(1), np.ptp(corners, axis=1)])


def from_corners(rows: Floats) -> Floats:
    return np.hstack([rows[:, :2], rows[:, 2:] - rows[:, :2]])


def read_result(path: Path) -> Labels:
    """A tracker's rows, with the frame numbers that the file gives, whatever they count from."""
    if not is_track_file(path):
        table = _load(path, STRICT)
        return _named(path, table, STRICT) if table.names else _unnamed(path, table)
    return _only_target(path, _targets(path, STRICT))


def read_labels(path: Path, problems: Problems) -> dict[str, Labels]:
    """Each target's true boxes, from a user's file. Only those of a track file have names. A bad row has no box."""
    targets = _truths(path, problems)
    for boxes, lines, _ in targets.values():
        broken = ~has_size(boxes) & (boxes[:, 2:] != 0).all(1) & (boxes > 0).any(1) & np.isfinite(boxes[:, 2:]).any(1)
        problems.add(
            *(f"{path}, line {line}: a box needs four finite numbers and a positive size" for line in lines[broken])
        )
    return targets


def read_one_truth(path: Path) -> Labels:
    """One target's rows, unchecked: benchmarks have negative sizes, and each convention has its rule for them."""
    return _only_target(path, _truths(path, STRICT))


def _only_target(path: Path, targets: dict[str, Labels]) -> Labels:
    if len(targets) > 1:
        raise InputError(f"{path} must hold one target, not {len(targets)}")
    return next(iter(targets.values()))


def read_truth(path: Path) -> Floats:
    """(N, 4) boxes of a benchmark's sequence, one for each frame."""
    labels = read_one_truth(path)
    return labels.rows if labels.frames is None else labels.at(np.arange(labels.frames[-1] + 1)).rows


def _truths(path: Path, problems: Problems) -> dict[str, Labels]:
    """Frames count from 0, but rows numbered 1, 2, 3 without a gap are every frame, counted from 1."""
    if is_track_file(path):
        return {target: one._replace(rows=one.rows[:, :4]) for target, one in _targets(path, problems).items()}
    known = len(problems.lines)
    table = _load(path, problems)
    rows, lines, frames = _named(path, table, problems) if table.names else _unnamed(path, table)
    whole = len(problems.lines) == known  # or else a file that counts from 0 may have lost its first row
    if frames is not None and _consecutive(frames) and frames[0] in ((1,) if table.names else (0, 1)) and whole:
        frames = None
    if not table.names and (rows.shape[1] == 5 or frames is not None):
        raise _unclear(path)
    return {"": Labels(rectangles(rows), lines, frames)}


def _load(path: Path, problems: Problems) -> Table:
    table = load_table(path, *WIDTHS, columns=COLUMNS, problems=problems)
    if not len(table.rows):
        raise InputError(f"{path} holds no boxes")
    return table


def _named(path: Path, table: Table, problems: Problems) -> Labels:
    names = table.names
    layout = CORNERS if set(CORNERS) <= set(names) else BOX
    score = names[-1] if names[:-1] == list(BOX) and names[-1] != "frame" else "score"  # a fifth, under any name
    scored = layout == BOX and score in names and not np.isnan(table.columns(score)).all()
    rows = table.columns(*layout, score) if scored else table.columns(*layout)
    if "frame" in names:
        return _by_frame(path, rows, table.lines, table.columns("frame")[:, 0], problems)
    for place, name in enumerate(names):
        suspect = place < names.index("x") or bool(re.search("frame|image|img|file|time", name.lower()))
        if name not in COLUMNS.spellings and _may_reorder(table.rows[:, place], suspect):
            raise InputError(
                f"{path}: the column {name or place + 1!r} is not understood: "
                "if it holds the frames' numbers, name it frame, or else remove it"
            )
    return Labels(rows, table.lines)


def _may_reorder(values: Floats, suspect: bool) -> bool:
    """Whether an unknown column may say that the rows are not one for each frame, in order.

    It is `suspect` if it stands before the box, or if its name speaks of frames. Text in it may then name images.
    """
    if np.isnan(values).all():
        return suspect
    if len(values) < 3 or len(np.unique(values)) < len(values):
        return False
    if _whole(values):
        return not _consecutive(values)
    return suspect and not (np.diff(values) > 0).all()


def _unnamed(path: Path, table: Table) -> Labels:
    """Five numbers are a box and its score, or a frame and its box. A last column never over 1 is the score."""
    first, last = table.rows[:, 0], table.rows[:, -1]
    if table.rows.shape[1] != 5 or not (last > 1).any():
        return Labels(table.rows, table.lines)
    if _whole(first) and _consecutive(np.sort(first)) and (len(first) > 1 or first[0] in (0, 1)):
        return _by_frame(path, table.rows[:, 1:], table.lines, first, STRICT)
    rising = (np.diff(first) >= 0).all() and first[-1] > first[0]
    if rising or (len(first) > 2 and _whole(first) and len(np.unique(first)) == len(first)):
        raise _unclear(path)
    return Labels(table.rows, table.lines)


def _unclear(path: Path) -> InputError:
    return InputError(f"{path} has five numbers a row: name them in a header, such as frame,x,y,w,h or x,y,w,h,score")


def _whole(values: Floats) -> bool:
    return bool((values == values.round()).all())


def _consecutive(values: Floats | Indices) -> bool:
    return bool(np.array_equal(values, values[0] + np.arange(len(values))))


def _targets(path: Path, problems: Problems) -> dict[str, Labels]:
    """From one of our own track files, with their scores. A frame with the target lost has no box."""
    tracks, found = read_tracks(path, problems), {}
    for name, one in zip(tracks.names, tracks.by_target(), strict=True):
        rows = np.where(one.lost[:, None], np.nan, np.c_[one.table["box"], one.table["score"]])
        found[name] = _by_frame(path, rows, one.table["line"], one.frames.astype(np.float64), problems)
    return found


def _by_frame(path: Path, rows: Floats, lines: Indices, frames: Floats, problems: Problems) -> Labels:
    valid = (frames >= 0) & (frames < MAX_FRAMES) & (frames == frames.round())
    kept = np.flatnonzero(valid)[np.unique(frames[valid], return_index=True)[1]]
    faults = [
        f"{path}, line {lines[row]}: frame {frames[row]:g} has a box already"
        if valid[row]
        else f"{path}, line {lines[row]}: a frame is a whole number from 0, under {MAX_FRAMES}, not {frames[row]:g}"
        for row in np.setdiff1d(np.arange(len(rows)), kept)[:MAX_FAULTS]
    ]
    (problems if len(kept) else STRICT).add(*faults)
    return Labels(rows[kept], lines[kept], frames[kept].astype(np.intp))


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
