"""Frames with thermal pictures: from a second stream paired by time, from a split view, or thermal alone."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple

from pitviper.errors import InputError, warn
from pitviper.media.frame import Frame, Picture
from pitviper.media.images import ImageFolder, ImageStack
from pitviper.media.live import LiveStream
from pitviper.media.video import VideoFile

Stream = ImageFolder | ImageStack | VideoFile
Split = Literal["thermal-left", "thermal-right"]

MAX_GAP = 1.5
"""In frames of the slower stream. A thermal picture further than this from a visible one is not its partner."""
RATE_HINT = "give their frame rate, as fps or thermal-fps"
MAX_LIVE_AGE = 0.5
"""Seconds after which a live thermal picture is too old to use."""
LENGTH_SLACK = 0.5
"""Seconds by which two cameras that were started and stopped together may differ."""


class Single:
    """One camera's stream, visible or thermal, or both in the two halves of each picture."""

    def __init__(self, stream: Stream | LiveStream, layout: Literal["visible", "thermal"] | Split) -> None:
        self._stream, self._layout = stream, layout

    def frames(self, start: int) -> Generator[Frame]:
        with closing(self._stream.pictures(start, self._layout == "thermal")) as pictures:
            for pixels, index, time in pictures:
                frame, half = Frame(image=pixels, index=index, time=time), pixels.shape[1] // 2
                if self._layout == "thermal":
                    frame = replace(frame, image=None, thermal=pixels)
                elif self._layout != "visible":
                    left, right = pixels[:, :half].copy(), pixels[:, pixels.shape[1] - half :].copy()
                    image, thermal = (right, left) if self._layout == "thermal-left" else (left, right)
                    frame = replace(frame, image=image, thermal=thermal)
                yield frame


class Paired:
    """Every visible frame, with the thermal picture nearest to it in time.

    Args:
        visible: The stream that gives the frames' numbers and times.
        thermal: The other one.
        offset: Seconds by which the thermal stream started later, if the caller knows.
    """

    def __init__(self, visible: Stream, thermal: Stream, offset: float | None) -> None:
        self._visible, self._thermal, self._offset = visible, thermal, offset or 0.0
        self._by_order = not (visible.timed and thermal.timed)
        self._check(offset)

    def _check(self, offset: float | None) -> None:
        visible, thermal = self._visible, self._thermal
        untimed = "thermal" if not thermal.timed else "visible" if not visible.timed else None
        if untimed and (offset or (None not in (visible.count, thermal.count) and visible.count != thermal.count)):
            cause = "an offset is in seconds" if offset else f"there are {visible.count} and {thermal.count} frames"
            raise InputError(f"cannot pair the streams: {cause}, and the {untimed} images have no times: {RATE_HINT}")
        if untimed or visible.seconds is None or thermal.seconds is None:
            return
        lengths = f"the visible stream lasts {visible.seconds:.2f} s and the thermal one {thermal.seconds:.2f} s"
        if not -thermal.seconds < self._offset < visible.seconds:
            raise InputError(f"with an offset of {offset} s the streams do not overlap: {lengths}")
        apart = abs(visible.seconds - thermal.seconds)
        counts = [
            one.count or round(seconds * one.fps)
            for one, seconds in ((visible, visible.seconds), (thermal, thermal.seconds))
        ]
        if offset is None and abs(counts[0] - counts[1]) <= 1 and apart > 2 * self._max_gap():
            raise InputError(
                f"both streams have {counts[0]} frames, but {lengths}, so they would drift apart: "
                "give the true frame rate, or a thermal offset of 0 if both are right"
            )
        if offset is None and apart > LENGTH_SLACK + self._max_gap():
            warn(f"{lengths}; they are taken to start together, or give a thermal offset (--thermal-offset)")

    def _max_gap(self) -> float:
        return MAX_GAP / min(self._visible.fps, self._thermal.fps)

    def frames(self, start: int) -> Generator[Frame]:
        with closing(self._visible.pictures(start, False)) as visible:
            if (first := next(visible, None)) is None:
                return
            if start and not self._by_order:
                start = max(0, self._thermal.index_at(first.time - self._offset) - 1)
            with closing(self._thermal.pictures(start, True)) as thermal:
                yield from (self._in_order if self._by_order else self._in_time)(chain([first], visible), thermal)

    def _in_order(self, visible: Iterator[Picture], thermal: Iterator[Picture]) -> Generator[Frame]:
        uneven = "cannot pair the streams: the {} one has more frames, and images have no times: " + RATE_HINT
        partner = next(thermal, None)
        for pixels, index, time in visible:
            while partner and partner.number < index:
                partner = next(thermal, None)
            if partner is None and index not in self._thermal.skipped:
                raise InputError(uneven.format("visible"))
            paired = partner.pixels if partner and partner.number == index else None
            yield Frame(image=pixels, thermal=paired, index=index, time=time)
        if any(one.number not in self._visible.skipped for one in thermal):
            raise InputError(uneven.format("thermal"))

    def _in_time(self, visible: Iterator[Picture], thermal: Iterator[Picture]) -> Generator[Frame]:
        nearest, following, warned = None, next(thermal, None), False

        def gap(picture: Picture | None, time: float) -> float:
            return math.inf if picture is None else abs(picture.time + self._offset - time)

        for pixels, index, time in visible:
            while following and gap(following, time) <= gap(nearest, time):
                nearest, following = following, next(thermal, None)
            partner = nearest.pixels if nearest and gap(nearest, time) <= self._max_gap() else None
            if partner is None and not warned:
                cause = (
                    "has ended" if not following else "has a gap" if nearest and nearest.number else "has not started"
                )
                hint = ", so in the dark, give the box once it has" if cause == "has not started" else ""
                warn(f"at {time:.2f} s the thermal stream {cause}; the visible one goes on alone{hint}")
            warned = partner is None
            yield Frame(image=pixels, thermal=partner, index=index, time=time)


class LivePair(NamedTuple):
    """Each visible frame with the newest thermal picture: two live clocks have no common zero."""

    visible: LiveStream
    thermal: LiveStream

    def frames(self, start: int) -> Generator[Frame]:
        warned = False
        for pixels, index, time in self.visible.pictures(start, False):
            partner = self.thermal.latest(MAX_LIVE_AGE)
            if partner is None and not warned:
                warn(f"at {time:.2f} s the thermal stream has gone silent; the visible one goes on alone")
            warned = partner is None
            yield Frame(image=pixels, thermal=partner.pixels if partner else None, index=index, time=time)
