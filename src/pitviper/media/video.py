"""A video file, decoded by FFmpeg."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from pitviper.errors import InputError
from pitviper.media.decoded import ANY_METADATA, Converter
from pitviper.media.frame import DEFAULT_FPS, TIME_SLACK, Picture, check_size, even_index

INDEXED = {"matroska", "mov"}
"""MKV, WebM, MP4 and MOV: they state their length and each frame's time. For others, FFmpeg estimates."""
NEAR = 30
"""Frames that are quicker to decode than to skip."""


class _Stamps(NamedTuple):
    """Rising presentation times, in the stream's ticks."""

    frames: list[int]
    keys: list[int]
    tick: float


class VideoFile:
    """With `fps`, frames are timed by that rate and not by their timestamps."""

    timed = True

    def __init__(self, path: Path, fps: float | None) -> None:
        self._path, self._retimed = path, fps is not None
        with self._open() as container:
            stream = container.streams.video[0]
            codec, self._pixel_aspect = stream.codec_context, stream.sample_aspect_ratio
            # AVI times its packets, not its pictures.
            self._unordered = container.format.name == "avi" and bool(codec.has_b_frames)
            check_size(path, round(codec.width * (self._pixel_aspect or 1)), codec.height)
            self.fps = float(fps or stream.guessed_rate or DEFAULT_FPS)
            self.count: int | None = stream.frames or None
            own = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
            self.seconds = own or (container.duration or 0) / av.time_base or None
            if fps and self.seconds:
                self.seconds = (self.count or self.seconds * float(stream.guessed_rate or fps)) / fps

    def _open(self) -> InputContainer:
        try:
            # Absolute, so that FFmpeg never takes "12:30.mp4" for a protocol and an address.
            container: InputContainer = av.open(str(self._path.absolute()), **ANY_METADATA)
        except av.FFmpegError as error:
            unindexed = isinstance(error, av.InvalidDataError) and self._path.suffix.lower() in (".mp4", ".m4v", ".mov")
            reason = "it is damaged, or was cut short before its index" if unindexed else error.strerror
            raise InputError(f"cannot read {self._path} as a video: {reason}") from error
        videos = container.streams.video
        # FFmpeg would draw a text file as a terminal's screen.
        if not videos or videos[0].codec_context is None or container.format.name == "tty":
            container.close()
            raise InputError(f"{self._path} holds no video that can be decoded")
        videos[0].codec_context.thread_type = "AUTO"
        return container

    def stored_scale(self) -> tuple[float, float]:
        """Stored pixels per shown pixel, along the x and y of the upright picture."""
        _, first, _ = next(self._timed(0))
        scale = first.width / round(first.width * (self._pixel_aspect or 1))
        return (1.0, scale) if round(first.rotation / 90) % 2 else (scale, 1.0)

    def index_at(self, time: float) -> int:
        if self._retimed and (index := even_index(time, self.fps)) < (self.count or 0):
            return index
        if stamps := self._stamps:
            if self._retimed:
                return min(even_index(time, self.fps), len(stamps.frames))
            return bisect_left(stamps.frames, stamps.frames[0] + (time - TIME_SLACK) / stamps.tick)
        index = -1
        for index, _, own in self._timed(0):
            if own >= time - TIME_SLACK:
                return index
        return index + 1

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        convert = None
        for index, picture, time in self._timed(start):
            convert = convert or Converter(self._path, picture, self._pixel_aspect, thermal)
            if index >= start:
                yield Picture(convert(picture), index, time)

    def _timed(self, start: int) -> Iterator[tuple[int, av.VideoFrame, float]]:
        """The first picture, then all from `start` or somewhat before it, each with its number and time."""
        index, origin, last = -1, 0.0, -math.inf
        try:
            for index, picture in self._numbered(start):
                if self._retimed or self._unordered or picture.pts is None:
                    yield index, picture, index / self.fps
                    continue
                if not index or picture.time - origin < last:  # the clock starts again where recordings are joined
                    origin = picture.time - (last + 1 / self.fps if index else 0)
                last = picture.time - origin
                yield index, picture, last
        except (av.FFmpegError, EOFError) as error:
            place = f"at or before frame {start}" if index < 1 < start else f"at frame {index + 1}"
            raise InputError(f"{self._path} is damaged {place}: {getattr(error, 'strerror', error)}") from error

    def _numbered(self, start: int) -> Iterator[tuple[int, av.VideoFrame]]:
        if start > NEAR and (stamps := self._stamps):
            wanted = stamps.frames[min(start, len(stamps.frames) - 1)]
            key = stamps.keys[max(0, bisect_right(stamps.keys, wanted) - 1)]
            with self._open() as container:
                container.seek(key, stream=container.streams.video[0])
                later = dropwhile(lambda one: (one.pts or 0) < wanted, self._decoded(container, wanted))
                if (landed := next(later, None)) and landed.pts == wanted:
                    yield 0, self._first
                    yield from enumerate(chain([landed], later), bisect_left(stamps.frames, wanted))
                    return
        with self._open() as container:
            yield from enumerate(self._decoded(container))

    @cached_property
    def _first(self) -> av.VideoFrame:
        with self._open() as container:
            return next(self._decoded(container))

    @cached_property
    def _stamps(self) -> _Stamps | None:
        """Read without decoding. None where packets may not be frames, one for one: then only decoding is exact."""
        with self._open() as container, suppress(av.FFmpegError):
            stream = container.streams.video[0]
            if not _has_a_packet_a_frame(container):
                return None
            opening = [one.pts for one in islice(container.decode(stream), NEAR)]
            container.seek(0)
            packets = [(one.pts, one.is_keyframe) for one in container.demux(stream) if one.size and not one.is_discard]
            frames = sorted({pts for pts, _ in packets if pts is not None})
            keys = sorted(pts for pts, key in packets if key and pts is not None)
            if keys and stream.time_base and len(frames) == len(packets) and frames[:NEAR] == opening:
                return _Stamps(frames, keys, float(stream.time_base))
        return None

    def _decoded(self, container: InputContainer, wanted: int | None = None) -> Iterator[av.VideoFrame]:
        """Decoded pictures. Before the stamp `wanted`, those that no other rests on may be left out.

        FFmpeg ends quietly on a file that is cut short, or whose last pictures are damaged, so that is checked here.
        """
        stream, reached = container.streams.video[0], 0.0
        sent = given = -math.inf
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:  # sound may outlast the picture
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == stream.index:
                # Not in HEVC, where a higher layer may rest on such a picture.
                if wanted is not None and stream.codec_context.name == "h264":
                    stream.codec_context.skip_frame = "NONREF" if stamp is not None and stamp < wanted else "DEFAULT"
                if packet.pts is not None and packet.size and not packet.is_discard:
                    sent = max(sent, packet.pts)
                for picture in stream.decode(packet):
                    given = math.inf if picture.pts is None else max(given, picture.pts)
                    yield picture
        length = _stated_seconds(container)
        if reached < length - max(0.5, 3 / float(stream.guessed_rate or DEFAULT_FPS)):
            raise EOFError(f"it ends after {reached:.1f} s of {length:.1f} s")
        if given < sent and _has_a_packet_a_frame(container):
            raise EOFError("its last pictures cannot be decoded")


def _is_indexed(container: InputContainer) -> bool:
    return not INDEXED.isdisjoint(container.format.name.split(","))


def _has_a_packet_a_frame(container: InputContainer) -> bool:
    """As a rule. Interlaced video may have one for each field."""
    return _is_indexed(container) and container.streams.video[0].codec_context.field_order <= 1


def _stated_seconds(container: InputContainer) -> float:
    stream = container.streams.video[0]
    if container.format.name == "avi":
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / av.time_base if _is_indexed(container) else 0
