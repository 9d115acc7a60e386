"""`Tracks`: the boxes of several targets through a video, whichever format they come from or go to."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pitviper.geometry import Box, Flags, Indices
from pitviper.homography import Size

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


@dataclass(frozen=True, eq=False)
class Tracks:
    """Rows in order of frame, at 57 bytes each. Iterating gives each as a `Row`.

    Attributes:
        table: (N,) with the fields of `Row` as columns. `target` holds an index into `names`.
        names: Of the targets, in the order in which they first appear.
        classes: The class of each target.
    """

    table: NDArray[Any]
    names: list[str]
    classes: list[str]

    @classmethod
    def from_rows(cls, rows: Iterable[Row], classes: Mapping[str, str] | None = None) -> Self:
        """Rows may come in any order, and none is kept. A target not in `classes` gets its class from its name."""
        ids: dict[str, int] = {}
        table = np.fromiter(((frame, ids.setdefault(name, len(ids)), *rest) for frame, name, *rest in rows), COLUMNS)
        table = table[np.argsort(table["frame"], kind="stable")]
        order = np.argsort(np.unique(table["target"], return_index=True)[1])
        table["target"] = np.argsort(order)[table["target"]]
        given = list(ids)
        names = [given[index] for index in order]
        return cls(table, names, [(classes or {}).get(name) or class_of(name) for name in names])

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, len(self), CHUNK):
            columns = (self.table[name][start : start + CHUNK].tolist() for name in Row._fields)
            for frame, target, box, *rest in zip(*columns, strict=True):
                yield Row(frame, self.names[target], Box(*box), *rest)

    @property
    def frames(self) -> Indices:
        return self.table["frame"]

    @property
    def lost(self) -> Flags:
        return self.table["lost"]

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
