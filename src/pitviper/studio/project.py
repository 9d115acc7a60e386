"""A project: the targets, the boxes drawn for them, and how far each is tracked. And the edits that change it.

A drawn box is a keyframe. Each keyframe has two segments, the frames tracked from it forward and backward. An edit
never tracks: it sets where the segments end, and the worker then tracks the frames that they lack.

All of it is immutable, so that undo is a return to an earlier value. Only a `Run` grows.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from pitviper import Box, InputError, Result
from pitviper.media.overlay import COLOURS

Span = tuple[int, int]
"""The first frame and the last."""
Match = tuple[float, float, float, float]
"""One point's visible x and y, and its thermal x and y."""
FORWARD, BACKWARD = 1, -1

_ids = count(time.time_ns() // 1000)


def new_id() -> int:
    """Ids do not repeat after a restart, so a page that stays open never mistakes one run or target for another."""
    return next(_ids)


class Sample(NamedTuple):
    """A target in one frame, rounded as in a track file."""

    x: float
    y: float
    w: float
    h: float
    score: float
    lost: bool
    depth: int
    time: float

    @staticmethod
    def of(result: Result, time: float) -> "Sample":
        x, y, w, h = (round(float(value), 2) for value in result.box)
        return Sample(x, y, w, h, round(result.score, 4), result.lost, result.depth, round(time, 6))

    @property
    def box(self) -> Box:
        return Box(self.x, self.y, self.w, self.h)

    @property
    def result(self) -> Result:
        return Result(box=self.box, score=self.score, lost=self.lost, depth=self.depth, time=self.time)


@dataclass(eq=False)
class Run:
    """The tracker's output from one keyframe in one direction. All states of the history share it."""

    samples: dict[int, Sample] = field(default_factory=dict)
    """By frame. A damaged frame has none."""
    length: int = 0
    """How many frames from the keyframe the tracker has come."""
    id: int = field(default_factory=new_id)


@dataclass(frozen=True)
class Segment:
    """The `length` frames beside the keyframe at `start`. Those that the run lacks are still to be tracked."""

    start: int
    direction: int
    length: int = 0
    run: Run = field(default_factory=Run)

    @property
    def end(self) -> int:
        return self.start + self.direction * self.length

    @property
    def done(self) -> int:
        """How many of its frames are tracked."""
        return min(self.length, self.run.length)

    @property
    def pending(self) -> bool:
        return self.done < self.length

    def frames(self, length: int) -> range:
        """The first `length` of them, nearest to the keyframe first."""
        return range(self.start + self.direction, self.start + self.direction * (length + 1), self.direction)

    def ending_at(self, frame: int) -> "Segment":
        return replace(self, length=max(0, self.direction * (frame - self.start)))


@dataclass(frozen=True)
class Keyframe:
    """A drawn box. Its segments end before the neighbouring keyframes."""

    frame: int
    sample: Sample
    forward: Segment
    backward: Segment
    """Where it meets the forward segment of the keyframe before, this one counts."""

    @staticmethod
    def untracked(frame: int, sample: Sample, first: int, last: int) -> "Keyframe":
        """One from which the frames from `first` to `last` are to be tracked."""
        forward, backward = Segment(frame, FORWARD).ending_at(last), Segment(frame, BACKWARD).ending_at(first)
        return Keyframe(frame, sample, forward, backward)

    @property
    def first(self) -> int:
        return self.backward.end

    @property
    def last(self) -> int:
        return self.forward.end

    def starting_at(self, frame: int) -> "Keyframe":
        return replace(self, backward=self.backward.ending_at(frame))

    def ending_at(self, frame: int) -> "Keyframe":
        return replace(self, forward=self.forward.ending_at(frame))


@dataclass(frozen=True)
class Target:
    name: str
    colour: int = 0
    """An index into the palette that the page and the exported video share."""
    keyframes: tuple[Keyframe, ...] = ()
    """In the order of their frames."""
    absent: tuple[Span, ...] = ()
    outdated: Run = field(default_factory=Run)
    """Boxes from before an edit. Each counts until a segment has tracked its frame again."""
    id: int = field(default_factory=new_id)

    def segments(self) -> Iterator[Segment]:
        return (segment for keyframe in self.keyframes for segment in (keyframe.forward, keyframe.backward))

    def _current(self) -> dict[int, Sample]:
        """The boxes of the keyframes and their segments."""
        found = {keyframe.frame: keyframe.sample for keyframe in self.keyframes}
        for segment in self.segments():
            samples = segment.run.samples
            found.update((frame, samples[frame]) for frame in segment.frames(segment.done) if frame in samples)
        return found

    def outdated_samples(self) -> dict[int, Sample]:
        """The outdated boxes that still count."""
        current = self._current() if self.outdated.samples else {}
        return {frame: sample for frame, sample in self.outdated.samples.items() if frame not in current}

    def samples(self) -> dict[int, Sample]:
        """Every box, by frame. Where the target is marked absent, it is lost."""
        found = self.outdated.samples | self._current()
        for frame in self.absent_frames() & found.keys():
            found[frame] = found[frame]._replace(score=0.0, lost=True)
        return dict(sorted(found.items()))

    def sample(self, frame: int) -> Sample | None:
        """The box in one frame, whether or not the target is marked absent there."""
        before, on, after = self.around(frame)
        if on:
            return on.sample
        segments = (after.backward if after else None, before.forward if before else None)
        runs = [*(one.run for one in segments if one and frame in one.frames(one.done)), self.outdated]
        return next((run.samples[frame] for run in runs if frame in run.samples), None)

    def absent_frames(self) -> set[int]:
        return {frame for first, last in self.absent for frame in range(first, last + 1)}

    def around(self, frame: int) -> tuple[Keyframe | None, Keyframe | None, Keyframe | None]:
        """The keyframes before a frame, on it, and after it."""
        return (
            next((one for one in reversed(self.keyframes) if one.frame < frame), None),
            next((one for one in self.keyframes if one.frame == frame), None),
            next((one for one in self.keyframes if one.frame > frame), None),
        )

    def with_keyframes(self, *changed: Keyframe | None, without: int | None = None) -> "Target":
        """Every edit changes keyframes through this, which keeps the tracked boxes that the new segments lack."""
        by_frame = {one.frame: one for one in (*self.keyframes, *changed) if one and one.frame != without}
        edited = replace(self, keyframes=tuple(by_frame[frame] for frame in sorted(by_frame)))
        if edited == self:
            return self
        old, new = self.outdated.samples | self._current(), edited._current()
        kept = {frame: sample for frame, sample in old.items() if frame not in new and frame != without}
        return replace(edited, outdated=Run(kept))


@dataclass(frozen=True)
class Project:
    targets: tuple[Target, ...] = ()
    matches: tuple[Match, ...] = ()
    """The clicked points that align the cameras."""

    @property
    def pending(self) -> bool:
        """Some frames are still to be tracked."""
        return any(segment.pending for target in self.targets for segment in target.segments())

    def target(self, target_id: int) -> Target:
        for target in self.targets:
            if target.id == target_id:
                return target
        raise InputError("that target is no longer there")

    def with_target(self, changed: Target) -> "Project":
        """In place of the target with its id, or else at the end."""
        by_id = {target.id: target for target in (*self.targets, changed)}
        return replace(self, targets=tuple(by_id.values()))

    def new_target(self) -> Target:
        """With a free name, and the colour that is least in use."""
        names, colours = {target.name for target in self.targets}, [target.colour for target in self.targets]
        name = next(f"object{number}" for number in count(1) if f"object{number}" not in names)
        return Target(name, min(range(len(COLOURS)), key=colours.count))


def draw(target: Target, frame: int, sample: Sample) -> Target:
    """Make a keyframe. It takes over the rest of the segment that it lies in, and ends an absence that it lies in."""
    before, on, after = target.around(frame)
    first = min((one.first for one in (on, after) if one), default=frame)
    last = max((one.last for one in (before, on) if one), default=frame)
    if frame + 1 in (outdated := target.outdated_samples()):
        last = max(last, *outdated)
    if before:
        before = before.ending_at(min(before.last, frame - 1))
    if after:
        after = after.starting_at(max(after.first, frame + 1))
        last = min(last, after.first - 1)
    spans = ((start, frame - 1 if start <= frame <= end else end) for start, end in target.absent)
    target = replace(target, absent=tuple((start, end) for start, end in spans if start <= end))
    return target.with_keyframes(before, Keyframe.untracked(frame, sample, first, last), after)


def erase(target: Target, frame: int) -> Target:
    """Delete a frame's box. A tracked one becomes an absence.

    A keyframe hands its frames to the segments that led up to it. The boxes that none takes over go with it.
    """
    before, on, after = target.around(frame)
    if not on:
        return mark_absent(target, frame, frame)
    if before and before.last + 1 >= on.first:
        before = before.ending_at(on.last)
    if after and after.first - 1 == frame:
        after = after.starting_at(on.first)
    edited = target.with_keyframes(before, after, without=frame)
    orphans = set(range(on.first, on.last + 1)) - _pending_frames(edited)
    kept = {frame: sample for frame, sample in edited.outdated.samples.items() if frame not in orphans}
    return replace(edited, outdated=Run(kept if edited.keyframes else {}))


def mark_absent(target: Target, one_end: int, other_end: int) -> Target:
    merged: list[Span] = []
    for first, last in sorted([*target.absent, (min(one_end, other_end), max(one_end, other_end))]):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return replace(target, absent=tuple(merged))


def clear_absence(target: Target, frame: int) -> Target:
    return replace(target, absent=tuple((first, last) for first, last in target.absent if not first <= frame <= last))


def without_gaps(target: Target, frames: int) -> tuple[Keyframe, ...]:
    """The keyframes, with segments that cover a video of this many frames: back from the first, and on from each."""
    if not target.keyframes:
        return ()
    ends = [*(keyframe.first - 1 for keyframe in target.keyframes[1:]), frames - 1]
    first, *rest = (one.ending_at(max(one.last, end)) for one, end in zip(target.keyframes, ends, strict=True))
    appears = next((end + 1 for start, end in target.absent if start == 0), 0)
    return first.starting_at(min(first.first, appears)), *rest


def track_back(target: Target, frame: int) -> Target:
    """From the keyframe at or after `frame` to the keyframe or absence before it, over what was tracked forward."""
    before, on, after = target.around(frame)
    if frame in target.absent_frames() or ((sample := target.samples().get(frame)) and sample.lost):
        raise InputError(f"{target.name} is not seen in this frame: track back from a frame where it is")
    if keyframe := on or after:
        barriers = [before.frame if before else -1, *(last for _, last in target.absent if last < frame)]
        return target.with_keyframes(keyframe.starting_at(min(keyframe.first, max(barriers) + 1)))
    if not before:
        raise InputError(f"draw a box around {target.name} first")
    return target.with_keyframes(target.keyframes[0].starting_at(0))  # past the last keyframe, nothing is replaced


def track_again(project: Project) -> Project:
    def again(target: Target) -> Target:
        fresh = (Keyframe.untracked(one.frame, one.sample, one.first, one.last) for one in target.keyframes)
        return target.with_keyframes(*fresh)

    return replace(project, targets=tuple(map(again, project.targets)))


def stop(project: Project) -> Project:
    """Each segment ends where its tracking has come to. No box goes."""

    def cut(keyframe: Keyframe) -> Keyframe:
        forward, backward = (replace(one, length=one.done) for one in (keyframe.forward, keyframe.backward))
        return replace(keyframe, forward=forward, backward=backward)

    targets = (replace(target, keyframes=tuple(map(cut, target.keyframes))) for target in project.targets)
    return replace(project, targets=tuple(targets)) if project.pending else project


def count_changes(old: Project, new: Project) -> tuple[int, int]:
    """How many boxes an edit removed, and how many it left to be replaced by tracking."""
    removed = replaced = 0
    edited = {target.id: target for target in new.targets}
    for before in old.targets:
        if (after := edited.get(before.id, Target(before.name))) == before:
            continue
        shown = before.samples().keys() - before.absent_frames()
        undrawn = {one.frame for one in before.keyframes} - {one.frame for one in after.keyframes}
        gone = undrawn | (shown - (after.samples().keys() - after.absent_frames()))
        removed += len(gone)
        replaced += len((_pending_frames(after) - _pending_frames(before)) & (shown - gone))
    return removed, replaced


def _pending_frames(target: Target) -> set[int]:
    return {frame for segment in target.segments() for frame in segment.frames(segment.length)[segment.done :]}
