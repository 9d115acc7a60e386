"""Several targets through one run of frames, each given its box at its own moment, and perhaps a new one later."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pitviper.errors import warn
from pitviper.geometry import Box
from pitviper.media.frame import TIME_SLACK, Frame
from pitviper.tracking.inputs import MAX_TARGETS, check_name
from pitviper.tracking.tracker import Result, Tracker

__all__ = ["MAX_TARGETS", "check_name"]

MAX_BOXES = 4096

Step = tuple[Frame, dict[str, Result]]


class Moment(NamedTuple):
    """A frame's number, or else a time."""

    frame: int | None = None
    seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.seconds:g} s" if self.frame is None else f"frame {self.frame}"

    def before(self, other: "Moment") -> bool:
        """As far as can be told: a frame and a time do not compare."""
        alike = (self.frame is None) == (other.frame is None)
        return alike and (self.frame or self.seconds) < (other.frame or other.seconds)

    def reached(self, frame: Frame) -> bool:
        return frame.time >= self.seconds - TIME_SLACK if self.frame is None else frame.index >= self.frame

    def passed(self, frame: Frame) -> bool:
        return frame.time > self.seconds + TIME_SLACK if self.frame is None else frame.index > self.frame


class Cue(NamedTuple):
    target: str
    box: Box
    moment: Moment | None
    """None is the run's first frame."""


def follow(frames: Iterable[Frame], cues: list[Cue], make: Callable[[], Tracker]) -> Iterator[Step]:
    """Each frame, with the results of the targets that have started, in the order in which they did."""
    trackers, waiting = dict[str, Tracker](), cues
    for frame in frames:
        due = [cue for cue in waiting if cue.moment is None or cue.moment.reached(frame)]
        boxes, waiting = {cue.target: cue.box for cue in due}, [cue for cue in waiting if cue not in due]
        trackers |= {name: make() for name in boxes if name not in trackers}
        yield (
            frame,
            {
                name: one.init(frame, boxes[name]) if name in boxes else one.update(frame)
                for name, one in trackers.items()
            },
        )
    for cue in waiting:
        warn(f"the frames ended before {cue.moment}, so {cue.target}'s box there was not used")
