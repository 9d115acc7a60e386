"""`--start` and `--end`: the part of a source that is tracked."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from pitviper.errors import InputError
from pitviper.media.frame import TIME_SLACK, Frame
from pitviper.media.reader import Reader
from pitviper.tracking.cues import Cue, Moment


class Span(NamedTuple):
    frames: Iterator[Frame]
    total: int | None


def span_of(reader: Reader, cues: list[Cue], start: Moment | None, end: Moment | None) -> Span:
    """Both ends count. Without a start, a recording starts at the earliest box."""
    if reader.live:
        return Span(_until(dropwhile(lambda frame: bool(start and not start.reached(frame)), reader), end), None)

    def index(moment: Moment, beyond: float = 0.0) -> int:
        return reader.index_at(moment.seconds + beyond) if moment.frame is None else moment.frame + bool(beyond)

    places = [None if cue.moment is None else index(cue.moment) for cue in cues]
    first = index(start) if start else min(place or 0 for place in places)
    stop = min(filter(None, (reader.count, end and index(end, 2 * TIME_SLACK))), default=None)
    if stop is not None and first >= stop:
        limit = f"the source has {stop} frames" if stop == reader.count else f"--end is {end}"
        raise InputError(f"tracking cannot start at frame {first}: {limit}")
    for cue, place in zip(cues, places, strict=True):
        if place is not None and not first <= place < (stop or place + 1):
            tracked = f"{first} to {stop - 1}" if stop else f"from {first}"
            raise InputError(f"{cue.target}'s box at {cue.moment} is outside the frames that are tracked, {tracked}")
    reader.seek(first)
    return Span(_until(reader, end), stop and stop - first)


def _until(frames: Iterator[Frame], end: Moment | None) -> Iterator[Frame]:
    """It reads no further than it must: the next frame may be damaged, or long in coming."""
    for frame in frames:
        if end and end.passed(frame):
            return
        yield frame
        if end and end.reached(frame):
            return
