"""The file that keeps a person's work, beside the video."""

from itertools import pairwise
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, model_validator

from pitviper import InputError
from pitviper.homography import Size
from pitviper.outputs import write_whole
from pitviper.records import read_record
from pitviper.studio.work import Key, Leg, Mark, Match, Run, Target, Work
from pitviper.tracking.cues import check_name

FORMAT = 1


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Key(_Part):
    frame: NonNegativeInt
    mark: Mark
    forward: list[Mark] = []
    backward: list[Mark] = []
    waiting: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)

    @property
    def reaches(self) -> tuple[int, int]:
        return len(self.forward) + self.waiting[0], len(self.backward) + self.waiting[1]


class _Target(_Part):
    name: str
    keys: list[_Key] = []
    absent: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        check_name(self.name)
        gaps = ((two.frame - one.frame, max(one.reaches[0], two.reaches[1])) for one, two in pairwise(self.keys))
        if any(used >= gap for gap, used in gaps) or any(key.reaches[1] > key.frame for key in self.keys[:1]):
            raise ValueError("keys must rise, and what is tracked from one must end before the next")
        if any(min(mark.w, mark.h) <= 0 for key in self.keys for mark in (key.mark, *key.forward, *key.backward)):
            raise ValueError("a box must have a size")
        return self


class _Saved(_Part):
    format: int = FORMAT
    size: Size
    frames: NonNegativeInt | None = None
    matches: tuple[Match, ...] = ()
    targets: list[_Target] = []


class WorkFile:
    """For a video whose first picture has this `size`, and which may declare its number of `frames`."""

    def __init__(self, path: Path, size: Size, frames: int | None) -> None:
        self.path, self._size, self._frames, self._stamp = path, size, frames, _stamp(path)
        self.problem: str | None = None
        """Why the last write failed."""

    def read(self) -> Work:
        if not self.path.exists():
            return Work()
        saved = read_record(self.path, _Saved, "studio file", FORMAT)
        if saved.size != self._size:
            raise InputError(f"{self.path} is of a {saved.size[0]}x{saved.size[1]} video: choose another --work")
        if saved.frames and self._frames and saved.frames != self._frames:
            raise InputError(f"{self.path} is of {saved.frames} frames, not {self._frames}: choose another --work")
        targets = (Target(one.name, tuple(map(_restored, one.keys)), one.absent) for one in saved.targets)
        return Work(tuple(targets), saved.matches)

    def write(self, work: Work) -> None:
        try:
            self._write(work)
        except (InputError, OSError) as error:
            self.problem = str(error)
            raise
        self.problem = None

    def _write(self, work: Work) -> None:
        if _stamp(self.path) not in (self._stamp, None):
            raise InputError(f"{self.path} was changed by another studio or program: start this one again")
        targets = [
            _Target.model_construct(name=one.name, keys=list(map(_stored, one.keys)), absent=one.absent)
            for one in work.targets
        ]
        saved = _Saved.model_construct(
            format=FORMAT, size=self._size, frames=self._frames, matches=work.matches, targets=targets
        )
        write_whole(self.path, saved.model_dump_json().encode())
        self._stamp = _stamp(self.path)


def _stamp(path: Path) -> object:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None


def _stored(key: Key) -> _Key:
    forward, backward = (leg.run.marks[: leg.reach] for leg, _ in key.legs())
    waiting = key.forward.reach - len(forward), key.backward.reach - len(backward)
    return _Key.model_construct(frame=key.frame, mark=key.mark, forward=forward, backward=backward, waiting=waiting)


def _restored(key: _Key) -> Key:
    return Key(key.frame, key.mark, Leg(Run(key.forward), key.reaches[0]), Leg(Run(key.backward), key.reaches[1]))
