"""The thread that tracks the frames which the project's segments still lack. Only `_Job.step` uses the tracker."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pitviper import Box, Frame, InputError, Reader, Tracker
from pitviper.geometry import Pixels
from pitviper.media.ahead import ahead
from pitviper.studio.footage import CACHE_BYTES, FrameCache, frame_bytes
from pitviper.studio.history import History
from pitviper.studio.project import FORWARD, Project, Run, Sample, Segment
from pitviper.studio.workfile import in_words

SAVE_SECONDS, SAVE_SHARE = 1.0, 0.03
"""Tracked frames are saved this often, or less often if that would take more than this share of the time."""


class Insight(NamedTuple):
    """What the inspector shows of the tracker in one frame."""

    templates: tuple[Pixels, ...]
    scores: Pixels


@dataclass
class _Progress:
    """A run's tracker. It is not saved, so after a restart a run is extended by tracking from its keyframe again."""

    next_frame: int
    tracker: Tracker | None = None
    insights: dict[int, Insight] = field(default_factory=dict)


class _Job(NamedTuple):
    """A segment that lacks frames, with its target's id and its keyframe's box."""

    target: int
    box: Box
    segment: Segment
    progress: _Progress

    def step(self, frame: Frame, make_tracker: Callable[[], Tracker]) -> None:
        progress, run, direction = self.progress, self.segment.run, self.segment.direction
        clock = direction * frame.time  # the tracker's time must rise, also when it goes backward
        if progress.tracker is None:
            tracker = make_tracker()
            tracker.init(frame, self.box, time=clock)
            progress.tracker = tracker
        else:
            result, scores = progress.tracker.update(frame, time=clock), progress.tracker.score_map
            shades = np.zeros((1, 1)) if scores is None else 255 * scores.clip(0, 1)
            progress.insights[frame.index] = Insight(progress.tracker.templates, shades.astype(np.uint8))
            run.samples.setdefault(frame.index, Sample.of(result, frame.time))
            run.length = max(run.length, abs(frame.index - self.segment.start))
        progress.next_frame = frame.index + direction


class Worker:
    """`make_tracker` gives a tracker with the project's alignment."""

    def __init__(self, history: History, frames: FrameCache, make_tracker: Callable[[Project], Tracker]) -> None:
        self._history, self._frames, self._make_tracker = history, frames, make_tracker
        self._progress = WeakKeyDictionary[Run, _Progress]()
        self._save_at, self._working = 0.0, False
        self.focus = (0, 0)
        """The target and the frame of the last action. Tracking starts nearest to them."""
        self.latest: Frame | None = None
        """The frame that was last tracked for that target."""
        self.failure: tuple[float, str] | None = None
        """When something last failed, and what."""
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def busy(self) -> bool:
        """Frames are still to be tracked, or to be saved."""
        return self._history.project.pending or self._working

    def insight(self, run: Run, frame: int) -> Insight | None:
        progress = self._progress.get(run)
        return progress.insights.get(frame) if progress else None

    def fail(self, message: str) -> None:
        self.failure = time.time(), message

    def _serve(self) -> None:
        history = self._history
        while True:
            with history.changed:
                self._working = False
                history.changed.notify_all()
                history.changed.wait_for(lambda: history.project.pending)
                self._working, project = True, history.project
            try:
                self._sweep(project)
                history.save()
            except Exception as error:  # whatever it is, the page must be told, and the thread must live
                self.fail(f"tracking stopped: {in_words(error)}")
                with suppress(InputError):
                    history.stop()

    def _jobs(self, project: Project) -> list[_Job]:
        """The most urgent job, and those which the same pass over the video can serve, in the order of that pass."""
        jobs = [
            _Job(target.id, keyframe.sample.box, one, self._progress.setdefault(one.run, _Progress(one.start)))
            for target in project.targets
            for keyframe in target.keyframes
            for one in (keyframe.forward, keyframe.backward)
            if one.pending
        ]
        target, frame = self.focus
        urgent = min(jobs, key=lambda job: (job.target != target, job.segment.start != frame))
        direction = urgent.segment.direction

        def distance(job: _Job) -> int:
            return direction * (job.progress.next_frame - urgent.progress.next_frame)

        return sorted((job for job in jobs if job.segment.direction == direction and distance(job) >= 0), key=distance)

    def _sweep(self, project: Project) -> None:
        """Decode once for all the jobs on the way, until none is active or the project changes."""
        waiting, active = self._jobs(project), list[_Job]()
        first, direction = waiting[0].progress.next_frame, waiting[0].segment.direction
        ends = [job.segment.end for job in waiting]
        frames = self._rising(first, max(ends)) if direction == FORWARD else self._falling(first, min(ends))
        active.append(waiting.pop(0))
        with closing(ahead(frames)) as decoded:
            for frame in decoded:
                while waiting and direction * (frame.index - waiting[0].progress.next_frame) >= 0:
                    active.append(waiting.pop(0))
                for job in active:
                    job.step(frame, lambda: self._make_tracker(project))
                    if job.target == self.focus[0]:
                        self.latest = frame
                active = [job for job in active if job.segment.pending]
                if not active or self._history.project is not project:
                    return
                self._save_now_and_then()
        for job in active:  # their last frames are damaged
            job.segment.run.length = job.segment.length

    @cached_property
    def _reader(self) -> Reader:
        return self._frames.recording.open()

    def _rising(self, first: int, last: int) -> Generator[Frame]:
        self._reader.seek(first)
        yield from takewhile(lambda frame: frame.index <= last, self._reader)

    def _falling(self, first: int, last: int) -> Generator[Frame]:
        """Video decodes only forward, so it is read in stretches that fit in memory."""
        at_once = max(1, CACHE_BYTES // frame_bytes(self._frames.frame(0)))
        for high in range(first, last - 1, -at_once):
            yield from reversed(list(self._rising(max(last, high - at_once + 1), high)))

    def _save_now_and_then(self) -> None:
        if (began := time.monotonic()) > self._save_at:
            self._history.save()
            self._save_at = time.monotonic() + max(SAVE_SECONDS, (time.monotonic() - began) / SAVE_SHARE)
