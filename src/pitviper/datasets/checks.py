"""Training data against its pictures, before any training: what is there, what can be read, and what fits."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.datasets.sources import Source, find_source
from pitviper.datasets.stills import Still
from pitviper.datasets.videos import Segment
from pitviper.errors import STRICT, InputError, Problems
from pitviper.geometry import Flags
from pitviper.homography import Size
from pitviper.media.alignment import as_alignment, same_shape
from pitviper.media.frame import size_of
from pitviper.media.images import image_size, list_images
from pitviper.media.panels import as_shown
from pitviper.media.reader import END

SMALLEST_SIDE = 7
VERIFIED = 10_000
"""Up to so many stills or frames in a folder, each picture is decoded."""


def survey(folders: Iterable[Path], problems: Problems = STRICT) -> list[Source]:
    """What the folders hold, less whatever has a problem, and less boxes that are too small."""
    return [_checked(find_source(folder, problems), problems) for folder in folders]


def _checked(source: Source, problems: Problems) -> Source:
    thorough = len(source.stills) + sum(one.length for one in source.sequences) <= VERIFIED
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
    problems.add(*(f"{place}: outside the {size[0]}x{size[1]} picture" for place in _places(sequence, outside)))
    if misfit := sequence.misfit(count - sequence.first):
        raise InputError(misfit)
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


def _places(sequence: Sequence, rows: Flags) -> list[str]:
    """Each run of marked rows, by its lines."""
    marked = np.flatnonzero(rows) + 1 if sequence.lines is None else np.sort(sequence.lines[rows])
    runs = np.split(marked, np.flatnonzero(np.diff(marked) > 1) + 1) if len(marked) else []
    return [
        f"{sequence.file}, " + (f"lines {run[0]} to {run[-1]}" if len(run) > 1 else f"line {run[0]}") for run in runs
    ]
