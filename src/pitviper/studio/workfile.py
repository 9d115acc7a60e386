"""The work file, which keeps a project beside its video. docs/studio.md describes its fields."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, model_validator

from pitviper import InputError
from pitviper.homography import Size
from pitviper.outputs import write_whole
from pitviper.records import read_record
from pitviper.studio.project import BACKWARD, FORWARD, Keyframe, Match, Project, Run, Sample, Segment, Target
from pitviper.tracking.inputs import check_name

FORMAT = 2


def in_words(error: Exception) -> str:
    """An error's message, without the system's error number."""
    return re.sub(r"\[(Errno|WinError) -?\d+\] ", "", str(error))


class Identity(NamedTuple):
    """What a work file knows its footage by."""

    size: Size
    frames: int | None
    """As the video declares them."""
    video: str
    """The fingerprint of the recording that boxes are in."""
    thermal: str | None
    """The fingerprint of the thermal recording that is paired with it."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Keyframe(_Record):
    frame: NonNegativeInt
    mark: Sample
    forward: list[Sample | None] = []
    backward: list[Sample | None] = []
    waiting: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)

    @property
    def lengths(self) -> tuple[int, int]:
        return len(self.forward) + self.waiting[0], len(self.backward) + self.waiting[1]


class _Target(_Record):
    name: str
    id: PositiveInt | None = None
    colour: NonNegativeInt | None = None
    keys: list[_Keyframe] = []
    absent: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    outdated: dict[NonNegativeInt, Sample] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_name(self.name)
        crossing = (max(one.lengths[0], two.lengths[1]) >= two.frame - one.frame for one, two in pairwise(self.keys))
        if any(crossing) or any(key.lengths[1] > key.frame for key in self.keys[:1]):
            raise ValueError("keys must rise, and what is tracked from one must end before the next")
        samples = [sample for key in self.keys for sample in (key.mark, *key.forward, *key.backward) if sample]
        if any(min(sample.w, sample.h) <= 0 for sample in (*samples, *self.outdated.values())):
            raise ValueError("a box must have a size")
        return self


class _Project(_Record):
    format: int = FORMAT
    size: Size
    frames: NonNegativeInt | None = None
    video: str | None = None
    matches: tuple[Match, ...] = ()
    alignments: dict[str, tuple[Match, ...]] = {}
    targets: list[_Target] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        ids = [target.id or place for place, target in enumerate(self.targets, 1)]
        if len(set(ids)) < len(ids):
            raise ValueError("two targets have the same id")
        return self


class WorkFile:
    """Clicked points are kept for each thermal recording, and the project gets only those of the one in use."""

    def __init__(self, path: Path, footage: Identity) -> None:
        self.path, self._footage, self._stamp = path, footage, _stamp(path)
        self._alignments: dict[str, tuple[Match, ...]] = {}
        self.problem: str | None = None
        """Why the last write failed."""

    def read(self) -> Project:
        if not self.path.exists():
            return Project()
        saved, footage = read_record(self.path, _Project, "studio file", FORMAT), self._footage
        if saved.size != footage.size:
            raise InputError(f"{self.path} is of a {saved.size[0]}x{saved.size[1]} video: choose another --work")
        if saved.video not in (None, footage.video):
            raise InputError(f"{self.path} was made from another video: choose another --work")
        if not saved.video and saved.frames and footage.frames and saved.frames != footage.frames:
            raise InputError(f"{self.path} is of {saved.frames} frames, not {footage.frames}: choose another --work")
        self._alignments = saved.alignments
        targets = tuple(_restored_target(target, place) for place, target in enumerate(saved.targets))
        # `matches` name no thermal recording, as in format 1, so they go to the first that is opened with them.
        return Project(targets, saved.alignments.get(footage.thermal or "", saved.matches))

    def write(self, project: Project) -> None:
        try:
            if _stamp(self.path) not in (self._stamp, None):
                raise InputError("another studio or program has changed the file, so start this one again")
            write_whole(self.path, self._stored(project).model_dump_json().encode())
        except (InputError, OSError) as error:
            self.problem = f"cannot save {self.path.name}: {in_words(error)}"
            raise InputError(self.problem) from error
        self._stamp, self.problem = _stamp(self.path), None

    def _stored(self, project: Project) -> _Project:
        size, frames, video, thermal = self._footage
        return _Project.model_construct(
            format=FORMAT,
            size=size,
            frames=frames,
            video=video,
            matches=() if thermal else project.matches,
            alignments=self._alignments | ({thermal: project.matches} if thermal else {}),
            targets=list(map(_stored_target, project.targets)),
        )


def _stamp(path: Path) -> object:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None


def _stored_target(target: Target) -> _Target:
    def stored(keyframe: Keyframe) -> _Keyframe:
        segments = keyframe.forward, keyframe.backward
        forward, backward = ([one.run.samples.get(frame) for frame in one.frames(one.done)] for one in segments)
        waiting = keyframe.forward.length - len(forward), keyframe.backward.length - len(backward)
        return _Keyframe.model_construct(
            frame=keyframe.frame, mark=keyframe.sample, forward=forward, backward=backward, waiting=waiting
        )

    outdated = target.outdated_samples()  # first, so that a box which is replaced meanwhile is in one or the other
    keys = list(map(stored, target.keyframes))
    return _Target.model_construct(
        name=target.name, id=target.id, colour=target.colour, keys=keys, absent=target.absent, outdated=outdated
    )


def _restored_target(saved: _Target, place: int) -> Target:
    def segment(start: int, direction: int, samples: list[Sample | None], length: int) -> Segment:
        by_frame = {start + direction * distance: sample for distance, sample in enumerate(samples, 1) if sample}
        return Segment(start, direction, length, Run(by_frame, len(samples)))

    keyframes = (
        Keyframe(
            key.frame,
            key.mark,
            segment(key.frame, FORWARD, key.forward, key.lengths[0]),
            segment(key.frame, BACKWARD, key.backward, key.lengths[1]),
        )
        for key in saved.keys
    )
    colour = place if saved.colour is None else saved.colour
    return Target(saved.name, colour, tuple(keyframes), saved.absent, Run(saved.outdated), saved.id or place + 1)
