"""From a folder to its sequences: a benchmark as downloaded, with its splits and attributes, or the user's own."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pitviper.datasets.boxfiles import read_flags
from pitviper.datasets.layouts import LAYOUTS, Layout
from pitviper.datasets.own import find_own, holds_video
from pitviper.datasets.sequences import Sequence, name_key
from pitviper.errors import STRICT, InputError, Problems, check_folder, warn
from pitviper.tables import read_text

OWN, OWN_CONVENTION = "own", "drop-absent"
OWN_LAYOUT = "folders that each hold a video or frames, and groundtruth.txt with x, y, w, h for each frame"
NAMES = (*(layout.name for layout in LAYOUTS), OWN)
DEPTH = 3
"""How many folders may lie between the one given and a layout's marker."""
TEST_LISTS = "testingsetList.txt", "testing_set.txt"
BY_SEQUENCE = "att", "anno/att", "annos/att", "AttriSeqsTxt"
"""Folders with a row of flags for each sequence."""
BY_ATTRIBUTE = "attr_txt"
"""A folder with a column of flags for each attribute, in the order of `SEQUENCE_LIST`."""
SEQUENCE_LIST = "SequencesName.txt"


class Benchmark(NamedTuple):
    name: str
    sequences: list[Sequence]
    convention: str
    usual_count: int | None = None
    """How many sequences papers score. None for the user's own footage."""

    @property
    def attributes(self) -> list[str]:
        return sorted({name for sequence in self.sequences for name in sequence.attributes})


def open_benchmark(folder: Path, name: str | None = None) -> Benchmark:
    """The sequences to score. `name` overrules what the folder looks like."""
    layouts = LAYOUTS if name is None else _named(name)
    if name is None and len(several := _downloads(folder)) > 1:
        raise InputError(f"{folder} holds {' and '.join(several)}: give one's own folder, or --benchmark")
    if benchmark := _open(folder, layouts, own=name is None or not layouts, training=False, problems=STRICT):
        return benchmark
    if name is not None and layouts:
        raise InputError(f"{folder} is not {layouts[0].name}: expected files like {layouts[0].marker} in or below it")
    known = f", or one of {', '.join(NAMES[:-1])} with its truth, as downloaded" if layouts else ""
    raise InputError(f"{folder} holds no sequences: expected {OWN_LAYOUT}{known}")


def training_split(folder: Path, problems: Problems = STRICT) -> Benchmark | None:
    """A benchmark's training split, where it has one. None if the folder holds no sequences."""
    return _open(folder, LAYOUTS, own=True, training=True, problems=problems)


def _downloads(folder: Path) -> list[str]:
    """The benchmarks that lie in a folder, each under its own name."""
    check_folder(folder)
    found = set[str]()
    for inner in folder.glob("*/"):
        hinted = [one for one in LAYOUTS if re.search(one.hint, inner.name.lower())]
        marked = ((one, file) for one in hinted[::-1] for depth in range(DEPTH) for file in _markers(inner, one, depth))
        found.update(islice((one.name for one, file in marked if file.parent != inner), 1))
    return sorted(found)


def _named(name: str) -> list[Layout]:
    def plain(text: str) -> str:
        return re.sub("[^a-z0-9]", "", text.lower())

    if plain(name) not in map(plain, NAMES):
        raise InputError(f"--benchmark must be one of {', '.join(NAMES)}, not {name}")
    return [layout for layout in LAYOUTS if plain(layout.name) == plain(name)]


def _open(folder: Path, layouts: Iterable[Layout], own: bool, training: bool, problems: Problems) -> Benchmark | None:
    check_folder(folder)
    root = folder.resolve()
    for depth in range(DEPTH + 1):
        fitting = [layout for layout in layouts if next(_markers(root, layout, depth), None)]
        if layout := _recognised(root, fitting, depth) if own else next(iter(fitting), None):
            return _read(root, layout, depth, training, problems)
        if own and depth == 1 and (sequences := find_own(folder, problems)):
            return Benchmark(root.name, _checked(sequences), OWN_CONVENTION)
    return None


def _markers(root: Path, layout: Layout, depth: int) -> Iterator[Path]:
    found = root.glob("*/" * depth + layout.marker)
    return (file for file in found if not any(part.startswith((".", "__")) for part in file.parts[len(root.parts) :]))


def _recognised(root: Path, fitting: list[Layout], depth: int) -> Layout | None:
    """Choose a layout by the folder's name, or else by its sequences' names and the names of its two parents.

    A folder with videos is the user's own, because every benchmark comes as images.
    """
    folders = {layout: [file.parent for file in _markers(root, layout, depth)] for layout in fitting}
    fitting = [layout for layout in fitting if not holds_video(folders[layout][0])]
    likely = [
        layout
        for layout in fitting
        if not layout.landmarks or {folder.name for folder in folders[layout]} & set(layout.landmarks.split())
    ]
    for name, among in zip(root.parts[::-1], (fitting, likely or fitting, likely or fitting), strict=False):
        if hinted := [layout for layout in among if re.search(layout.hint, name.lower())]:
            return hinted[-1]
    return next(iter(likely), None)


def _read(root: Path, layout: Layout, depth: int, training: bool, problems: Problems) -> Benchmark:
    files = sorted([*_markers(root, layout, depth), *_markers(root, layout, depth + 1)])
    chosen = (_for_training if training else _for_scoring)(files, root, layout)
    if not chosen:
        warn(f"{root} shows no training split of {layout.name}: a model trained on it must not be scored on it")
    sequences: list[Sequence] = []
    for file in chosen or files:
        with problems.noted():
            sequences += filter(None, [layout.read(file)])
    if not sequences and not problems.lines:
        raise InputError(f"{files[0]} holds no boxes")
    if training:  # VTUAV repeats a few sequences in two archives
        sequences = list({one.name: one for one in sequences}.values())
    else:
        sequences = _with_attributes(_checked(sequences), layout.attributes.split(), root)
    return Benchmark(layout.name, sequences, layout.convention, layout.count)


def _checked(sequences: list[Sequence]) -> list[Sequence]:
    seen: dict[str, Sequence] = {}
    for one in sequences:
        if (other := seen.setdefault(name_key(one.name), one)) is not one:
            raise InputError(f"{other.file} and {one.file} are of sequences with the same name: rename one")
        if one.thermal_truth is not None and len(one.thermal_truth) != len(one.truth):
            raise InputError(f"{one.file} has {len(one.truth)} rows, and the thermal truth {len(one.thermal_truth)}")
    return sequences


def _for_scoring(files: list[Path], root: Path, layout: Layout) -> list[Path]:
    """The marker files of the test split, known by a list or a folder's name. All of them if there is no split."""
    candidates = _listed(files, root), *(_under(files, root, word) for word in layout.test_folders)
    return next(filter(None, candidates), files)


def _for_training(files: list[Path], root: Path, layout: Layout) -> list[Path]:
    """The marker files of the training split. Empty if the benchmark has none."""
    if layout.test_folders and (chosen := _under(files, root, "train") or _under(files, root.parent, "train")):
        return chosen
    listed = set(_listed(files, root))
    return [file for file in files if file not in listed] if listed else []


def _listed(files: list[Path], root: Path) -> list[Path]:
    bases = (base for base in files[0].parents if base.is_relative_to(root))
    lists = [base / name for base in bases for name in TEST_LISTS if (base / name).is_file()]
    names = set(read_text(lists[0]).split()) if lists else set()
    return [file for file in files if file.parent.name in names]


def _under(files: list[Path], root: Path, word: str) -> list[Path]:
    return [file for file in files if word in str(file.parent.relative_to(root).parent).lower()]


def _with_attributes(sequences: list[Sequence], order: list[str], root: Path) -> list[Sequence]:
    """The files are sought beside the truth, and in each folder from there up to `root`. They may be absent."""
    parents = sequences[0].file.parents
    for base in parents[: max(2, parents.index(root) + 1)]:
        if (base / BY_ATTRIBUTE).is_dir():
            return _by_attribute(sequences, base / BY_ATTRIBUTE)
        for folder in (base / name for name in BY_SEQUENCE if order):
            if folder.is_dir():
                return _by_sequence(sequences, folder, order)
    return sequences


def _by_sequence(sequences: list[Sequence], folder: Path, order: list[str]) -> list[Sequence]:
    files = {name_key(path.stem).removesuffix("_att"): path for path in folder.iterdir()}
    marked = []
    for sequence in sequences:
        flags = read_flags(files.get(name_key(sequence.name), folder / f"{sequence.name}.txt"), len(order))
        marked.append(replace(sequence, attributes=frozenset(order[index] for index in flags.nonzero()[0])))
    return marked


def _by_attribute(sequences: list[Sequence], folder: Path) -> list[Sequence]:
    names = read_text(folder / SEQUENCE_LIST).split()
    if unlisted := [sequence.name for sequence in sequences if sequence.name not in names]:
        raise InputError(f"{folder / SEQUENCE_LIST} does not list {unlisted[0]}")
    columns = {
        path.stem: read_flags(path, len(names)) for path in folder.glob("[!.]*.txt") if path.name != SEQUENCE_LIST
    }
    return [
        replace(one, attributes=frozenset(name for name, flags in columns.items() if flags[names.index(one.name)]))
        for one in sequences
    ]
