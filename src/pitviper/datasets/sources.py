"""Training data: what a folder holds in any layout, the checks of it before training, and the part to hold out."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitviper.datasets.benchmarks import training_split
from pitviper.datasets.own import find_exported, newer_export
from pitviper.datasets.sequences import Sequence
from pitviper.datasets.stills import Still, find_coco, find_masked, find_yolo
from pitviper.datasets.videos import VID, YOUTUBE_BB, Segment, find_vid, find_youtube_bb
from pitviper.errors import STRICT, InputError, Problems, check_folder, counted_as, warn
from pitviper.geometry import Flags
from pitviper.homography import Size
from pitviper.media.alignment import as_alignment, same_shape
from pitviper.media.frame import size_of
from pitviper.media.images import image_size, list_images
from pitviper.media.panels import as_shown
from pitviper.media.reader import END

MOST_HELD_VIDEOS, MOST_HELD_STILLS = 50, 500
LEAST_TO_SPLIT = 3
FINDERS = {"the studio's newest exports": find_exported, VID: find_vid, YOUTUBE_BB: find_youtube_bb}


class Source(NamedTuple):
    folder: Path
    layout: str
    """A data set's name, or else that of a format."""
    stills: list[Still]
    sequences: list[Sequence]

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    def __str__(self) -> str:
        boxes = sum(int(one.present.sum()) for one in self.sequences)
        videos = f"{counted_as(len(self.sequences), 'sequence')} with {counted_as(boxes, 'box')}"
        return f"{self.name} ({self.layout}): {videos if self.sequences else counted_as(len(self.stills), 'still')}"


def find_source(folder: Path, problems: Problems) -> Source:
    check_folder(folder)
    known = len(problems.lines)
    if newer := newer_export(folder):
        warn(f"{folder} was exported again, as {newer.name}: give only that, or the folder that holds them")
    for name, find in FINDERS.items():
        if sequences := find(folder, problems):
            return Source(folder, name, [], sequences)
    masked = find_masked(folder)
    taken = {still.image for still in masked}
    boxed = [still for still in find_yolo(folder, problems) if still.boxes is not None or still.image not in taken]
    if masked or boxed:
        return Source(folder, "masks" if masked else "YOLO", masked + boxed, [])
    if benchmark := training_split(folder, problems):
        return Source(folder, benchmark.name if benchmark.usual_count else "box files", [], benchmark.sequences)
    if stills := find_coco(folder, problems):
        return Source(folder, "COCO", stills, [])
    if len(problems.lines) == known:
        raise InputError(
            f"{folder} holds no training data: expected videos or frames with box files, a benchmark, "
            "images/ with labels/ or masks/, or a COCO file"
        )
    return Source(folder, "unread", [], [])


def hold_out(sources: list[Source], share: float) -> tuple[list[Source], list[Source]]:
    """Split into training and validation data. Whole videos are held out, or stills if there are no videos."""
    videos = {_video(one) for source in sources for one in source.sequences if one.present.sum() > 1}
    stills = {still.image for source in sources for still in source.stills}
    pool, most = (videos, MOST_HELD_VIDEOS) if videos else (stills, MOST_HELD_STILLS)
    count = min(most, max(1, round(share * len(pool)))) if share and len(pool) >= LEAST_TO_SPLIT else 0
    held = set(sorted(pool, key=_shuffle_key)[:count])
    return _part(sources, held, False), _part(sources, held, True)


def _video(sequence: Sequence) -> Path:
    return sequence.source or sequence.thermal or sequence.file


def _shuffle_key(path: Path) -> tuple[int, Path]:
    """A pseudo-random sort key that depends neither on the machine nor on the folder's other files."""
    return zlib.crc32("/".join(path.absolute().parts[-2:]).encode(errors="replace")), path


def _part(sources: Iterable[Source], paths: set[Path], inside: bool) -> list[Source]:
    parts = (
        source._replace(
            stills=[still for still in source.stills if (still.image in paths) == inside],
            sequences=[one for one in source.sequences if (_video(one) in paths) == inside],
        )
        for source in sources
    )
    return [part for part in parts if part.stills or part.sequences]


SMALLEST_SIDE = 7
MOST_VERIFIED = 10_000
"""Every image is decoded, if a folder has at most this many stills and frames."""


def survey(folders: Iterable[Path], problems: Problems = STRICT) -> list[Source]:
    """The folders' training data, without the items that have a problem and the boxes that are too small."""
    return [_checked(find_source(folder, problems), problems) for folder in folders]


def _checked(source: Source, problems: Problems) -> Source:
    thorough = len(source.stills) + sum(one.length for one in source.sequences) <= MOST_VERIFIED
    stills, sequences = [], []
    for still in source.stills:
        with problems.noted():
            _check_still(still, thorough)
            stills.append(still)
    for sequence in source.sequences:
        with problems.noted():
            sequences.append(sequence if isinstance(sequence, Segment) else _usable(sequence, thorough, problems))
    usable = [one for one in sequences if one.present.any()]
    if sequences and not usable:
        problems.add(f"no box of {source.folder} is inside its picture and {SMALLEST_SIDE} pixels or more across")
    return source._replace(stills=stills, sequences=usable)


def _check_still(still: Still, thorough: bool) -> None:
    size = image_size(still.image, thorough)
    others = [(path, image_size(path, thorough)) for path in (still.mask, still.thermal) if path]
    for what, other in [*others, *([("its labels", still.size)] if still.size else [])]:
        if not same_shape(size, other):
            raise InputError(
                f"{still.image} is {size[0]}x{size[1]}: another shape than {what}, {other[0]:g}x{other[1]:g}"
            )


def _usable(sequence: Sequence, thorough: bool, problems: Problems) -> Sequence:
    for folder in (path for path in (sequence.source, sequence.thermal) if thorough and path and path.is_dir()):
        for image in list_images(folder)[sequence.first :][: sequence.length]:
            with problems.noted():
                image_size(image, True)
    size, count = _measured(sequence)
    centres = sequence.truth[:, :2] + sequence.truth[:, 2:] / 2
    outside = sequence.present & ((centres < 0) | (centres > size)).any(1)
    problems.add(*(f"{place}: outside the {size[0]}x{size[1]} picture" for place in _line_ranges(sequence, outside)))
    if message := sequence.length_mismatch(count - sequence.first):
        raise InputError(message)
    sequence.masks()
    return replace(sequence, hidden=~sequence.present | outside | (sequence.truth[:, 2:].prod(1) < SMALLEST_SIDE**2))


def _measured(sequence: Sequence) -> tuple[Size, int]:
    """The size of its pictures, and how many there are."""
    try:
        with sequence.open() as reader:
            if (frame := next(reader, None)) is None:
                raise InputError("its footage holds no frames")
            if frame.image is not None and frame.thermal is not None:
                as_alignment(sequence.alignment).between(size_of(frame.thermal), size_of(frame.image))
            return size_of(as_shown(frame)), reader.index_at(END)
    except InputError as error:
        raise InputError(f"{sequence.file}: {error}") from error


def _line_ranges(sequence: Sequence, rows: Flags) -> list[str]:
    """The file and line numbers of each run of marked rows, for messages."""
    marked = np.flatnonzero(rows) + 1 if sequence.lines is None else np.sort(sequence.lines[rows])
    runs = np.split(marked, np.flatnonzero(np.diff(marked) > 1) + 1) if len(marked) else []
    return [
        f"{sequence.file}, " + (f"lines {run[0]} to {run[-1]}" if len(run) > 1 else f"line {run[0]}") for run in runs
    ]
