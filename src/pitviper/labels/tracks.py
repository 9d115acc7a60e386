"""`Tracks`: the boxes of several targets through a video, whichever format they come from or go to."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pitviper.geometry import Box, Flags, Indices
from pitviper.homography import Size
from pitviper.labels.masks import Mask

COLUMNS = np.dtype(
    [("frame", "i8"), ("target", "i4"), ("box", "f8", 4), ("score", "f8"), ("lost", "?"), ("line", "i4")]
)
CHUNK = 4096
"""Rows that are turned into Python's objects at a time."""


class Row(NamedTuple):
    """One target in one frame. `line` is where a file has it, for messages."""

    frame: int
    target: str
    box: Box
    score: float = 1.0
    lost: bool = False
    line: int = 0
    mask: Mask | None = None


@dataclass(frozen=True, eq=False)
class Tracks:
    """Rows in order of frame, at 57 bytes each without a mask. Iterating gives each as a `Row`.

    Attributes:
        table: (N,) with the fields of `Row`, but for `mask`, as columns. `target` holds an index into `names`.
        names: Of the targets, in the order in which they first appear.
        classes: The class of each target.
        masks: Of the rows that have one, by frame and target's name.
    """

    table: NDArray[Any]
    names: list[str]
    classes: list[str]
    masks: Mapping[tuple[int, str], Mask] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, rows: Iterable[Row], classes: Mapping[str, str] | None = None) -> Self:
        """Rows may come in any order, and none is kept. A target not in `classes` gets its class from its name."""
        ids: dict[str, int] = {}
        masks: dict[tuple[int, str], Mask] = {}

        def columns(row: Row) -> tuple[object, ...]:
            if row.mask and row.mask.area:
                masks[row.frame, row.target] = row.mask
            return row.frame, ids.setdefault(row.target, len(ids)), row.box, row.score, row.lost, row.line

        table = np.fromiter(map(columns, rows), COLUMNS)
        table = table[np.argsort(table["frame"], kind="stable")]
        order = np.argsort(np.unique(table["target"], return_index=True)[1])
        table["target"] = np.argsort(order)[table["target"]]
        given = list(ids)
        names = [given[index] for index in order]
        return cls(table, names, [(classes or {}).get(name) or class_of(name) for name in names], masks)

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, len(self), CHUNK):
            columns = (self.table[name][start : start + CHUNK].tolist() for name in COLUMNS.names or ())
            for frame, target, box, score, lost, line in zip(*columns, strict=True):
                name = self.names[target]
                yield Row(frame, name, Box(*box), score, lost, line, self.masks.get((frame, name)))

    @property
    def frames(self) -> Indices:
        return self.table["frame"]

    @property
    def lost(self) -> Flags:
        return self.table["lost"]

    @property
    def masked(self) -> Flags:
        return np.fromiter((row.mask is not None for row in self), bool)

    def where(self, kept: Flags | Indices) -> Self:
        """Some of the rows. Targets keep their numbers."""
        return replace(self, table=self.table[kept])

    def by_target(self) -> Iterator[Self]:
        """Each target's rows, in the order of `names`."""
        order = np.argsort(self.table["target"], kind="stable")
        ends = np.bincount(self.table["target"], minlength=len(self.names)).cumsum()
        return (self.where(rows) for rows in np.split(order, ends)[:-1])

    def repeated(self) -> Self:
        """The rows whose target has an earlier row in the same frame."""
        _, firsts = np.unique(self.frames * len(self.names) + self.table["target"], return_index=True)
        return replace(self, table=np.delete(self.table, firsts))

    def inside(self, size: Size) -> Self:
        """The targets that are seen in a picture of this size, with their boxes cut to it."""
        seen = self.where(~self.lost)
        corners, sides = seen.table["box"][:, :2], seen.table["box"][:, 2:]
        with np.errstate(over="ignore"):
            sides += corners
        corners.clip(0, size, out=corners)
        sides[:] = sides.clip(0, size) - corners
        has_area = sides.min(axis=1) > 0
        return seen if has_area.all() else seen.where(has_area)


def class_of(target: str) -> str:
    """car1 and car 2 are cars."""
    return re.sub(r"[\s_-]*[0-9]+$", "", target) or "object"
