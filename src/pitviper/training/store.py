"""Footage read where it lies, when it is needed, and kept in memory up to a limit."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from pitviper.datasets.sequences import Sequence
from pitviper.datasets.stills import Still
from pitviper.errors import InputError, warn
from pitviper.geometry import side
from pitviper.media.frame import Frame
from pitviper.media.images import list_images, load_reduced, load_thermal
from pitviper.training.shots import CONTEXT_SIDES, frame_shots, still_shots
from pitviper.training.warps import Shot

PIECE_LABELS, PIECE_SHOTS = 256, 128
"""A video is decoded in pieces of at most so many labelled frames, of which at most so many are kept."""


@dataclass(frozen=True, eq=False, slots=True)
class Clip:
    """The frames that a pair may span."""

    sequence: Sequence
    piece: range | None
    """Among the rows that have a box. None where each frame is a file of its own, and all are in reach."""
    reach: int | None = None


def clips_of(sequence: Sequence, reach: int | None) -> list[Clip]:
    if all(path.is_dir() for path in (sequence.source, sequence.thermal) if path) and not sequence.masks_file.exists():
        return [Clip(sequence, None, reach)]
    count = int(sequence.present.sum())
    edges = np.linspace(0, count, -(-count // PIECE_LABELS) + 1).astype(int).tolist()
    return [Clip(sequence, range(low, high, -((low - high) // PIECE_SHOTS)), reach) for low, high in pairwise(edges)]


class Store:
    """Shots are `size` pixels across at most. Footage that cannot be read gives none, and a warning."""

    def __init__(self, size: int, gigabytes: float) -> None:
        self._size = size
        self._shots: LRUCache[object, list[Shot]] = LRUCache(0.95e9 * gigabytes, _bytes_of_shots)
        self._names: LRUCache[Path, list[str]] = LRUCache(0.05e9 * gigabytes, _bytes_of_names)

    def still(self, still: Still) -> list[Shot]:
        return self._kept(still, lambda: still_shots(still, self._size))

    def frames(self, clip: Clip, choose: Callable[[int], list[int]]) -> list[Shot]:
        """All those that `choose` picks from so many, or none."""
        sequence, piece = clip.sequence, clip.piece
        if piece is not None:
            shots = self._kept(clip, lambda: self._piece(sequence.placed(), piece))
            return [shots[place] for place in choose(len(shots))] if shots else []
        rows = np.flatnonzero(sequence.present)
        found = [self._frame(sequence, int(sequence.frame_numbers[rows[place]])) for place in choose(len(rows))]
        return [shot for (shot,) in found] if all(found) else []

    def _piece(self, sequence: Sequence, piece: range) -> list[Shot]:
        indices = sequence.frame_numbers[sequence.present][piece.start : piece.stop : piece.step]
        return list(frame_shots(sequence, sequence.frames_at(indices.tolist()), self._size))

    def _frame(self, sequence: Sequence, index: int) -> list[Shot]:
        def load() -> list[Shot]:
            length = CONTEXT_SIDES * side(*sequence.truth[sequence.row_at(index), 2:])
            most, image, shrunk = 1 if sequence.thermal else max(1, int(length / self._size)), None, 1
            if sequence.source:
                image, shrunk = load_reduced(self._file(sequence.source, sequence.first + index), most)
            heat = load_thermal(self._file(sequence.thermal, sequence.first + index)) if sequence.thermal else None
            frame = Frame(image=image, thermal=heat, index=index, time=0)
            return list(frame_shots(sequence, [frame], self._size, shrunk))

        return self._kept((sequence, index), load)

    def _file(self, folder: Path, index: int) -> Path:
        if (names := self._names.get(folder)) is None:
            names = [path.name for path in list_images(folder)]
            with suppress(ValueError):  # too large to keep
                self._names[folder] = names
        if index >= len(names):
            raise InputError(f"{folder} has no frame {index}")
        return folder / names[index]

    def _kept(self, key: object, load: Callable[[], list[Shot]]) -> list[Shot]:
        if (shots := self._shots.get(key)) is None:
            try:
                shots = load()
            except InputError as error:  # days into a run, one picture is not worth stopping for
                warn(f"{error}; training goes on without it")
                shots = []
            with suppress(ValueError):
                self._shots[key] = shots
        return shots


def _bytes_of_shots(shots: list[Shot]) -> int:
    arrays = {id(array): array.nbytes for shot in shots for array in (shot.image, shot.mask) if array is not None}
    return sum(arrays.values()) + 500 * (1 + len(shots))


def _bytes_of_names(names: list[str]) -> int:
    return sum(map(sys.getsizeof, names)) + sys.getsizeof(names)
