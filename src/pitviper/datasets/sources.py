"""From a folder of training data to what it holds, whatever its layout; and the part of that to hold out."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pitviper.datasets import exported
from pitviper.datasets.benchmarks import training_split
from pitviper.datasets.coco import find_coco
from pitviper.datasets.sequences import Sequence
from pitviper.datasets.stills import Still, find_masked, find_yolo
from pitviper.datasets.videos import VID, YOUTUBE_BB, find_vid, find_youtube_bb
from pitviper.errors import InputError, Problems, check_folder, counted_as, warn

MOST_HELD_VIDEOS, MOST_HELD_STILLS = 50, 500
LEAST_TO_SPLIT = 3
FINDERS = {
    exported.NAME: exported.find_exported,
    VID: find_vid,
    YOUTUBE_BB: find_youtube_bb,
}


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
    if newer := exported.newer_than(folder):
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
    """What to train on, and what to score on: whole videos, with all their targets; or, if there are none, stills."""
    videos = {_video(one) for source in sources for one in source.sequences if one.present.sum() > 1}
    stills = {still.image for source in sources for still in source.stills}
    pool, most = (videos, MOST_HELD_VIDEOS) if videos else (stills, MOST_HELD_STILLS)
    count = min(most, max(1, round(share * len(pool)))) if share and len(pool) >= LEAST_TO_SPLIT else 0
    held = set(sorted(pool, key=_lot)[:count])
    return _part(sources, held, False), _part(sources, held, True)


def _video(sequence: Sequence) -> Path:
    return sequence.source or sequence.thermal or sequence.file


def _lot(path: Path) -> tuple[int, Path]:
    """The same on any machine, and whatever else is in the folder."""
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
