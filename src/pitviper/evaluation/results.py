"""Trackers' result files, as the field's toolkits write them: reading one, and finding them in folders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pitviper.datasets.boxfiles import read_result, rectangles
from pitviper.datasets.sequences import name_key
from pitviper.errors import InputError, check_folder, listed, warn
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
    """Whether the file gave four corners for each box."""
    frames: Indices | None = None
    """Rising, as the file's frame column has them."""
    from_zero: bool = False
    """Whether `frames` are known to count from 0, as in our own track files."""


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


SUFFIXES = ".txt", ".csv", ".tsv", ".mat"
SIDE_FOLDERS = "times", "scores"
TIMES, SCORES = ("time",), ("score", "confidence", "object_presence_scores")
"""What the names of the files with each frame's time and score end in."""
SIDE_FILE = re.compile(f"(^|_)({'|'.join((*TIMES, *SCORES, 'all_boxes', 'all_scores'))})$")
DEPTH = 3
"""How many folders may lie above a tracker's own."""

Affixes = tuple[str, str]


class ResultSet(NamedTuple):
    """One tracker's result files."""

    name: str
    folder: Path
    files: dict[str, list[Path]]
    """For each sequence: one file, or one for each repeat."""
    side_files: dict[str, Path]

    def tracks(self, sequence: str) -> list[Track]:
        def beside(file: Path, ends: tuple[str, ...]) -> Path | None:
            stems = [file.stem] if file.parent == self.folder else [file.stem, sequence]
            keys = (f"{name_key(stem)}_{end}" for stem in stems for end in ends)
            return next(filter(None, map(self.side_files.get, keys)), None)

        return [read_track(file, beside(file, TIMES), beside(file, SCORES)) for file in self.files[sequence]]


def find_result_sets(folder: Path, sequences: list[str], others: Iterable[str] = ()) -> list[ResultSet]:
    """The trackers whose files lie in `folder` and in the folders below it. Each must have all of `sequences`.

    `others` are the benchmark's other sequences, whose files must not be mistaken for theirs.
    """
    check_folder(folder)
    result_sets = list(_search(folder, (), {name_key(name): name for name in (*others, *sequences)}))
    if not result_sets:
        raise InputError(f"{folder} holds no results: expected a folder for each tracker, with {sequences[0]}.txt")
    for one in result_sets:
        if missing := [name for name in sequences if name not in one.files]:
            raise InputError(
                f"{one.folder} has no result of {one.name} for {listed(missing)}; --sequence scores a part"
            )
    return result_sets


def _listing(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _search(folder: Path, trail: tuple[str, ...], names: dict[str, str]) -> Iterator[ResultSet]:
    listing = _listing(folder)
    inner = [path for path in listing if path.is_dir()]
    own = [path for path in inner if path.name in SIDE_FOLDERS or _is_of_one_sequence(path, names)]
    files = [
        path for path in listing + [path for one in own for path in _listing(one)] if path.suffix.lower() in SUFFIXES
    ]
    side = {name_key(path.stem): path for path in files if _is_side_file(path, names)}
    boxes = [path for path in files if name_key(path.stem) not in side]
    groups = _by_tracker(boxes, folder, names)
    if trail and groups and 4 * sum(len(found) for _, found in groups) < min(len(boxes), len(names)):
        warn(f"{folder} is left out: few of its files are of this benchmark")
        groups = []
    for label, found in groups:
        name = "/".join((*trail, label) if len(groups) > 1 else trail)
        yield ResultSet(name or folder.resolve().name, folder, found, side)
    for path in inner if len(trail) < DEPTH else ():
        if path not in own:
            yield from _search(path, (*trail, path.name), names)


def _is_of_one_sequence(folder: Path, names: dict[str, str]) -> bool:
    key = name_key(folder.name)
    return key in names and all(name_key(path.name).startswith(key) for path in folder.glob("[!.]*.txt"))


def _is_side_file(path: Path, names: dict[str, str]) -> bool:
    return name_key(path.stem) not in names and bool(SIDE_FILE.search(name_key(path.stem)))


def _name_splits(file: Path, folder: Path, names: dict[str, str]) -> Iterator[tuple[Affixes, str]]:
    """Each way to read a file's name as a sequence's, between a prefix and a suffix."""
    key = name_key(file.stem)
    if file.parent != folder:  # GOT-10k keeps each sequence's numbered repeats in a folder
        key = re.sub("_[0-9]{3}$", "", key) if key != name_key(file.parent.name) else key
    separators = [match.start() for match in re.finditer("_", key)]
    for start in (0, *(separator + 1 for separator in separators)):
        for end in (*separators, len(key)):
            if key[start:end] in names:
                yield (key[:start], key[end:]), names[key[start:end]]


def _by_tracker(files: list[Path], folder: Path, names: dict[str, str]) -> list[tuple[str, dict[str, list[Path]]]]:
    """Files are of one tracker if they share their affixes. The affixes that cover the most sequences go first."""
    groups: dict[Affixes, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for affixes, name in _name_splits(file, folder, names):
            groups[affixes][name].append(file)
    taken: dict[Affixes, dict[str, list[Path]]] = {}
    used: set[Path] = set()
    for prefix, suffix in sorted(groups, key=lambda affixes: (-len(groups[affixes]), len("".join(affixes)))):
        found = {name: paths for name, paths in groups[prefix, suffix].items() if paths[0] not in used}
        # Beside car1's, the files of car1_s and red_car1 are of other sequences, unless most sequences have such.
        longer = (one for one in taken if prefix.startswith(one[0]) and suffix.endswith(one[1]))
        if found and not any(len(found) <= max(1, len(taken[one]) / 2) for one in longer):
            taken[prefix, suffix] = found
            used.update(path for paths in found.values() for path in paths)
    for paths in (paths for found in taken.values() for paths in found.values()):
        if len(paths) > 1 and folder in (path.parent for path in paths):
            raise InputError(f"{paths[0]} and {paths[1]} are results for the same sequence: keep one")
    return [(_label(affixes, found, folder), found) for affixes, found in taken.items()]


def _label(affixes: Affixes, found: dict[str, list[Path]], folder: Path) -> str:
    """The affixes as the files spell them."""
    stem, (prefix, suffix) = next(iter(found.values()))[0].stem, affixes
    return (stem[: len(prefix)] + stem[len(stem) - len(suffix) :]).strip("_-. ") or folder.resolve().name
