"""`--box`, `--start` and `--end`: what people type, and the frames that it stands for."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import dropwhile
from typing import NamedTuple

from pitviper.errors import InputError
from pitviper.geometry import Box
from pitviper.media.frame import TIME_SLACK, Frame
from pitviper.media.reader import END, Reader
from pitviper.tracking.cues import MAX_BOXES, MAX_TARGETS, Cue, Moment, check_name

DECIMAL = r"[0-9]{1,9}(?:[.,][0-9]*)?|[.,][0-9]+"


def parse_moment(text: str, option: str) -> Moment:
    """120 is a frame; 4.5s and 1:30 are times."""
    plain = text.strip().lower()
    if re.fullmatch("[0-9]{1,9}", plain):
        return Moment(frame=int(plain))
    if not (found := re.fullmatch(rf"((?:[0-9]{{1,4}}:){{1,2}})({DECIMAL})|({DECIMAL}) ?s", plain)):
        raise InputError(f"{option} must be a frame, as in 120, or a time, as in 4.5s or 1:30, not {text}")
    parts = [*(found[1] or "").split(":")[:-1], (found[2] or found[3]).replace(",", ".")]
    return Moment(seconds=sum(float(part) * 60**place for place, part in enumerate(reversed(parts))))


def parse_box(text: str) -> Box:
    try:
        return Box(*map(float, re.split(r"\s*[,;]\s*|\s+", text.strip("()[] \t\r\n"))))
    except (TypeError, ValueError) as error:
        raise InputError(f"--box {text} must be four numbers, x,y,w,h, as in 640,360,48.5,32") from error


def parse_cues(texts: list[str]) -> list[Cue]:
    """A box without a name is called by its place: 1, 2, ..."""
    if len(texts) > MAX_BOXES:
        raise InputError(f"{len(texts)} boxes were given; the limit is {MAX_BOXES}")
    cues, typed = {}, {text.rpartition("=")[0].strip() for text in texts}
    for place, text in enumerate(texts, 1):
        name, _, rest = text.rpartition("=")
        if not name.strip() and str(place) in typed:
            raise InputError(f"two boxes are called {place}, one only by its place. Name it too")
        name, (numbers, timed, when) = check_name(name.strip() or str(place)), rest.partition("@")
        moment = parse_moment(when, "what follows a box's @") if timed else None
        if (name, moment) in cues:
            raise InputError(f"two boxes are called {name}: give each target its own name, or a later box its @frame")
        cues[name, moment] = Cue(name, parse_box(numbers), moment)
    if (count := len({name for name, _ in cues})) > MAX_TARGETS:
        raise InputError(f"{count} targets were given; the limit is {MAX_TARGETS}")
    return list(cues.values())


class Span(NamedTuple):
    frames: Iterator[Frame]
    total: int | None


def span_of(reader: Reader, cues: list[Cue], start: Moment | None, end: Moment | None) -> Span:
    """Both ends count. Without a start, a recording starts at the earliest box."""
    if reader.live:
        if early := [cue for cue in cues if start and cue.moment and cue.moment.before(start)]:
            raise InputError(f"{early[0].target}'s box at {early[0].moment} is before --start")
        return Span(_until(dropwhile(lambda frame: bool(start and not start.reached(frame)), reader), end), None)

    @cache  # without an index in the file, finding a time means decoding up to it
    def index(moment: Moment) -> int:
        return reader.index_at(moment.seconds) if moment.frame is None else moment.frame

    def after(moment: Moment) -> int:
        return reader.index_at(moment.seconds + 2 * TIME_SLACK) if moment.frame is None else moment.frame + 1

    first = index(start) if start else min(index(cue.moment) if cue.moment else 0 for cue in cues)
    places, count = [index(cue.moment) if cue.moment else first for cue in cues], reader.count
    if max(first, *places) >= (count or 1):  # a header's count may be missing, or too low
        count = reader.index_at(END) if count or any(one and one.frame is None for one in (start, end)) else None
    stop = min(filter(None, (count, end and after(end))), default=None)
    if stop is not None and first >= stop:
        limit = f"the source has {stop} frames" if stop == count else f"--end is {end}"
        raise InputError(f"tracking cannot start at {start or f'frame {first}'}: {limit}")
    given = set[tuple[str, int]]()
    for cue, place in zip(cues, places, strict=True):
        if not first <= place < (stop or place + 1):
            tracked = f"{first} to {stop - 1}" if stop else f"from {first}"
            raise InputError(f"{cue.target}'s box at {cue.moment} is outside the frames that are tracked, {tracked}")
        if (cue.target, place) in given:
            raise InputError(f"{cue.target} has two boxes for frame {place}")
        given.add((cue.target, place))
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
