"""`Mask`, a target's pixels in COCO's run-length encoding, and mask files, format 1."""

import json
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from pitviper.errors import InputError
from pitviper.geometry import Flags, Floats, Indices
from pitviper.homography import Size
from pitviper.records import read_record

# COCO writes a number five bits a letter, the lowest first, counting letters from "0".
FIRST_LETTER, BITS, LOW_BITS, NEGATIVE, MORE = ord("0"), 5, 0x1F, 0x10, 0x20

FORMAT = 1
OPENING, CLOSING = f'{{"format": {FORMAT}, "masks": [', "\n]}\n"
"""A mask file's entries go between these."""


class Mask(NamedTuple):
    """The lengths of the runs of background and target, in turn, down each column of the picture.

    Attributes:
        size: The picture's width and height.
        counts: The lengths as text, as pycocotools writes them.
    """

    size: Size
    counts: str

    @classmethod
    def encode(cls, pixels: Flags) -> Self:
        """From (H, W) booleans. Only the rows and columns that hold the target are searched for runs."""
        height, width = pixels.shape
        rows = np.flatnonzero(pixels.any(axis=1))
        if not len(rows):
            return cls((width, height), _as_text([width * height]))
        band = pixels[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(axis=0))
        column, row = np.nonzero(np.diff(band[:, columns].T, prepend=False, append=False))
        # A run that ends at the foot of a column and one that starts at the head of the next are one run.
        edges, times = np.unique(columns[column] * height + rows[0] + row, return_counts=True)
        edges = edges[(times == 1) & (edges < width * height)]
        return cls((width, height), _as_text(np.diff(edges, prepend=0, append=width * height).tolist()))

    def runs(self) -> list[int]:
        """Background comes first. From the fourth on, the text holds the difference from the run two before."""
        runs: list[int] = []
        value = shift = 0
        for letter in self.counts:
            code = ord(letter) - FIRST_LETTER
            value, shift = value | (code & LOW_BITS) << shift, shift + BITS
            if not code & MORE:
                if code & NEGATIVE:
                    value -= 1 << shift
                runs.append(value + runs[-2] if len(runs) > 2 else value)
                value = shift = 0
        return runs

    @property
    def area(self) -> int:
        return sum(self.runs()[1::2])

    def as_coco(self) -> dict[str, object]:
        return {"size": [self.size[1], self.size[0]], "counts": self.counts}

    def decode(self) -> Flags:
        """(H, W) booleans."""
        runs = self.runs()
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.size).T

    def polygon(self) -> Floats:
        """(N, 2) points x, y round a mask that is not empty. Holes are filled, and parts are joined by a line."""
        from contourpy import contour_generator  # only exports need it

        pixels = self.decode()
        rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
        part = np.pad(pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
        shapes, offsets = contour_generator(z=part, fill_type="OuterOffset").filled(0.5, 2)[:2]
        outlines = [
            _corners(np.asarray(points)[: np.asarray(ends)[1] - 1])
            for points, ends in zip(shapes, offsets, strict=True)
        ]
        joined, *others = sorted(outlines, key=len, reverse=True)
        for other in others:
            joined = _join(joined, other)
        return np.asarray(joined + np.array([columns[0], rows[0]]) - 0.5)  # less the padding, to the pixel's middle


class _Segmentation(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: Annotated[str, Field(pattern="^([P-o]{0,6}[0-O])+$")]


class _Entry(BaseModel):
    frame: NonNegativeInt
    target: str
    segmentation: _Segmentation


class _MaskFile(BaseModel):
    masks: list[_Entry]


def as_entry(frame: int, target: str, mask: Mask) -> str:
    return json.dumps({"frame": frame, "target": target, "segmentation": mask.as_coco()})


def read_masks(path: Path) -> dict[tuple[int, str], Mask]:
    """By frame and target's name. Empty masks are left out."""
    masks = {}
    for entry in read_record(path, _MaskFile, "mask file", FORMAT).masks:
        height, width = entry.segmentation.size
        mask = Mask((width, height), entry.segmentation.counts)
        runs = mask.runs()
        if min(runs) < 0 or sum(runs) != width * height:
            raise InputError(f"{path}: {entry.target}'s mask in frame {entry.frame} is damaged")
        if (entry.frame, entry.target) in masks:
            raise InputError(f"{path}: {entry.target} has a second mask in frame {entry.frame}")
        if any(runs[1::2]):
            masks[entry.frame, entry.target] = mask
    return masks


def _as_text(runs: list[int]) -> str:
    letters = []
    for place, run in enumerate(runs):
        value, more = run - runs[place - 2] if place > 2 else run, True
        while more:
            code, value = value & LOW_BITS, value >> BITS
            more = value != (-1 if code & NEGATIVE else 0)
            letters.append(chr(FIRST_LETTER + (code | MORE if more else code)))
    return "".join(letters)


def _corners(outline: Floats) -> Floats:
    """A closed outline, less the points on its straight stretches."""
    before, after = outline - np.roll(outline, 1, axis=0), np.roll(outline, -1, axis=0) - outline
    turns: Indices = np.flatnonzero(before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0])
    return outline[turns]


def _join(one: Floats, other: Floats) -> Floats:
    """One closed outline that crosses to the other and back, where the two are closest."""
    distances = np.linalg.norm(one[:, None] - other, axis=2)
    leave, enter = np.unravel_index(distances.argmin(), distances.shape)
    return np.vstack([one[: leave + 1], other[enter:], other[: enter + 1], one[leave:]])
