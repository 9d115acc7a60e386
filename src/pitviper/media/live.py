"""A stream or a camera. A thread decodes all that arrives, and keeps only the newest picture."""

import threading
import time
import weakref
from collections.abc import Generator
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import av

from pitviper.errors import InputError, warn
from pitviper.media.addresses import Address
from pitviper.media.decoded import ANY_METADATA, Converter, main_stream
from pitviper.media.frame import DEFAULT_FPS, Picture

STALL = 3.0
"""Seconds of silence after which a connection is given up, and a new one tried."""
RETRY = 0.25
UNTIMED = "mpjpeg", "mjpeg", "h264", "hevc"
"""Formats without a clock, for which FFmpeg makes one up."""
DRIFT = 1.0
"""Seconds by which the stream's own clock may stray from ours before it is set again."""


class _Arrival(NamedTuple):
    picture: av.VideoFrame
    number: int
    time: float
    """On this machine's monotonic clock, but at the stream's own intervals."""
    pixel_aspect: Fraction | None


class _Receiver(threading.Thread):
    def __init__(self, address: Address, timeout: float) -> None:
        super().__init__(daemon=True)
        self._address, self._timeout = address, timeout
        self.changed, self.stopped = threading.Condition(), threading.Event()
        self.newest: _Arrival | None = None
        self.fps, self.heard, self.trouble = DEFAULT_FPS, time.monotonic(), "nothing was sent"
        self.hopeless = False

    def run(self) -> None:
        while not self.stopped.is_set() and not self.hopeless:
            try:
                self._receive()
            except av.FFmpegError as error:  # its text holds the URL, with any password
                self.trouble = "nothing was sent" if isinstance(error, av.ExitError) else str(error.strerror)
                refused = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
                self.hopeless = self.newest is None and (refused or self._address.format is not None)
            except (ValueError, IndexError):
                self.trouble = "it holds no video that can be decoded"
            self.stopped.wait(RETRY)

    def _receive(self) -> None:
        target, kind, options, _ = self._address
        with av.open(target, "r", kind, options, timeout=(self._timeout, STALL), **ANY_METADATA) as container:
            stream, offset = main_stream(container), None
            if target.startswith("http") and (container.duration or (container.size or 0) > 0):
                self.trouble, self.hopeless = "it is a recording: download it first", True
                return
            self.fps = float(stream.guessed_rate or DEFAULT_FPS)
            for packet in container.demux(stream):
                stale = offset is not None and time.monotonic() - self.heard > 0.9 * STALL  # let go at a time-out
                if self.stopped.is_set() or stale:
                    return
                with suppress(av.InvalidDataError):  # a lost packet; the next keyframe mends the picture
                    for picture in stream.decode(packet):
                        picture.pts = None if container.format.name in UNTIMED else picture.pts
                        offset = self._keep(picture, offset, stream.sample_aspect_ratio)
        self.trouble = "the stream ended"

    def _keep(self, picture: av.VideoFrame, offset: float | None, pixel_aspect: Fraction | None) -> float:
        """Returns how far our clock is ahead of the stream's."""
        self.heard, last = time.monotonic(), self.newest
        own = self.heard if picture.pts is None else picture.time
        if offset is None or abs(own + offset - self.heard) > DRIFT:
            offset = self.heard - own
        moment = max(own + offset, last.time + 1e-4) if last else own + offset
        with self.changed:
            self.newest = _Arrival(picture, last.number + 1 if last else 0, moment, pixel_aspect)
            self.changed.notify_all()
        return offset


class LiveStream:
    """Frames are numbered as they arrive, from the first one taken, so a gap is of frames that were dropped.

    Args:
        address: What to open.
        timeout: Seconds without a picture, at the start or later, before giving up.
    """

    count = None

    def __init__(self, address: Address, timeout: float) -> None:
        self._name, self._timeout, self._receiver = address.shown, timeout, _Receiver(address, timeout)
        self.close = weakref.finalize(self, self._receiver.stopped.set)
        self._receiver.start()
        self._wait(-1)
        self.fps, self.dropped = self._receiver.fps, 0

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        if not (first := self._wait(-1)):
            return
        arrival: _Arrival | None = first
        convert, last = Converter(self._name, first.picture, first.pixel_aspect, thermal), first.number - 1
        while arrival:
            self.dropped, last = self.dropped + arrival.number - last - 1, arrival.number
            yield Picture(convert(arrival.picture), arrival.number - first.number, arrival.time - first.time)
            arrival = self._wait(last)

    def latest(self, seconds: float) -> Picture | None:
        """The newest picture, as a thermal one, if it is no older than this. It does not wait."""
        arrival = self._receiver.newest
        if arrival is None or time.monotonic() - self._receiver.heard > seconds:
            return None
        convert = Converter(self._name, arrival.picture, arrival.pixel_aspect, thermal=True)
        return Picture(convert(arrival.picture), arrival.number, arrival.time)

    def _wait(self, after: int) -> _Arrival | None:
        """For a picture with a higher number. None once closed."""
        receiver, told = self._receiver, after < 0
        with receiver.changed:
            while not receiver.stopped.is_set():
                if receiver.newest and receiver.newest.number > after:
                    return receiver.newest
                silence = time.monotonic() - receiver.heard
                if receiver.hopeless or silence > self._timeout:
                    self.close()
                    waited = "" if receiver.hopeless else f" for {self._timeout:g} s"
                    raise InputError(f"no picture came from {self._name}{waited}: {receiver.trouble}")
                if silence > STALL and not told:
                    told = True
                    warn(f"{self._name} has gone silent; connecting again, for up to {self._timeout:g} s")
                receiver.changed.wait(0.05)
        return None
