"""`manifest.json`: what a model folder says about its graphs, and how to track with them."""

import math
import zlib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pitviper.errors import InputError
from pitviper.records import read_record, write_record

FORMAT = 1
FILE_NAME = "manifest.json"
ROLES = ("template", "updated")
"""What the names of a stage's inputs start with: the fixed template's, then the updated one's."""

Share = Annotated[float, Field(ge=0, le=1)]
CropSize = Annotated[int, Field(ge=16, le=1024)]
FileName = Annotated[str, Field(pattern=r"^\w[-\w.]*$")]
"""Within the folder."""
Precision = Literal["float32", "float16", "int8"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Stage(_Frozen):
    graph: FileName
    depth: int
    """How many blocks have run when this stage ends."""


class Narrow(_Frozen):
    """The first stage again, for a smaller search crop at the same scale."""

    size: CropSize
    graph: FileName
    paired_graph: FileName | None = None


class ExitRule(_Frozen):
    """Stop at the first stage whose peak holds more than `tau` of its score map, and is high enough.

    The paper's rule is `radius` 0 and `least_score` 0.
    """

    tau: Share = 0.75
    radius: Annotated[int, Field(ge=0)] = 1
    """The peak's share takes in the cells this near to it."""
    least_score: Share = 0.0


class Tuning(_Frozen):
    """Its scores are the network's own, before any calibration."""

    window: Share = 0.7
    """How much a peak loses for lying far from the last box."""
    size_rate: Share = 0.5
    """The share of a predicted change of size that is taken, at full score."""
    lost_score: Share = 0.38
    """Under this score the target is reported lost."""
    guess_score: Share = 0.1
    """Under this score a peak is not even a good guess: the box goes on as it was going."""
    found_score: Share = 0.5
    """A lost target is taken back only at this score."""
    search_frames: Annotated[int, Field(ge=1)] = 1
    """A lost target is sought in a new place once in this many frames. Each look costs as much as a frame."""
    least_side: Annotated[float, Field(ge=0)] = 16
    """Pixels. A smaller target is searched for as widely as one of this size."""
    update_frames: Annotated[int, Field(ge=1)] = 15
    """The updated template is taken again after this many frames, at the first one that is sure enough."""
    update_score: Share = 0.65
    """That is, with at least this score."""
    steady_score: Share = 0.55
    """While the target scores this, and has no lookalike near it, the narrow crop is enough."""
    whole_frames: Annotated[int, Field(ge=1)] = 4
    """Once in this many frames, even a steady target gets the whole window, in which a lookalike is seen coming."""


class Penalty(_Frozen):
    """HiFT's way to pick a box: one cell, by its score, its change of shape and size, and an added Hann window."""

    strength: Annotated[float, Field(ge=0)]
    least_size: Annotated[float, Field(gt=0)]
    """Pixels, for a box's width and height."""


class Calibration(_Frozen):
    """From the network's score to the chance that the box overlaps the truth by more than half: a logistic curve."""

    middle: Share
    slope: Annotated[float, Field(gt=0, le=100)]

    def probability(self, score: float) -> float:
        return 1 / (1 + math.exp(self.slope * (self.middle - score)))


class Manifest(_Frozen):
    format: int = FORMAT
    network: str
    precision: Precision
    template_size: CropSize
    search_size: CropSize
    target_side: Annotated[float, Field(gt=0)]
    """A target's size in both crops, as `geometry.side` measures it."""
    full_peak: Annotated[float, Field(gt=0)]
    """What the 3x3 cells of a perfect peak in the score map add up to. A score is a share of this."""
    templates: Annotated[int, Field(ge=1, le=2)] = 1
    """With 2, the stages also take an updated template."""
    template_graph: FileName
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)]
    """For one camera, visible or thermal."""
    paired_stages: tuple[Stage, ...] = ()
    """For both cameras together."""
    narrow: Narrow | None = None
    exit: ExitRule = ExitRule()
    tuning: Tuning = Tuning()
    calibration: Calibration | None = None
    penalty: Penalty | None = None
    padding: Literal["grey", "mean"] = "grey"
    """What fills a crop beyond the picture: the networks' grey, or the mean colour of the first visible frame."""
    checksums: dict[FileName, int] = {}
    """Each graph's CRC-32. One that is not listed is not checked."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (narrow := self.narrow) and (
            narrow.size >= self.search_size or (self.paired_stages and not narrow.paired_graph)
        ):
            raise ValueError("narrow must be under search_size, and have a paired_graph beside paired_stages")
        return self

    @property
    def graphs(self) -> list[str]:
        narrow = (self.narrow.graph, self.narrow.paired_graph) if self.narrow else ()
        return [
            self.template_graph,
            *(stage.graph for stage in (*self.stages, *self.paired_stages)),
            *filter(None, narrow),
        ]


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def read_manifest(folder: Path) -> Manifest:
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} is not a model folder: it has no {FILE_NAME}")
    return read_record(folder / FILE_NAME, Manifest, "manifest", FORMAT)


def write_manifest(manifest: Manifest, folder: Path) -> None:
    write_record(folder / FILE_NAME, manifest)
