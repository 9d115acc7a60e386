"""A video file, decoded by FFmpeg."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type

from pitviper.errors import InputError
from pitviper.geometry import Floats, Heat
from pitviper.media.frame import DEFAULT_FPS, Picture, check_size, warn_of_counts

STATE_THEIR_LENGTH = {"matroska", "mov"}
"""MKV, WebM, MP4 and MOV. For other containers FFmpeg estimates a length from what is there."""


class VideoFile:
    """With `fps`, frames are timed by that rate and not by their timestamps."""

    timed = True

    def __init__(self, path: Path, fps: float | None) -> None:
        self._path, self._retimed = path, fps is not None
        with self._open() as container:
            stream = container.streams.video[0]
            self._pixel_aspect = stream.sample_aspect_ratio or 1
            check_size(path, round(stream.width * self._pixel_aspect), stream.height)
            self.fps = float(fps or stream.guessed_rate or DEFAULT_FPS)
            self.count: int | None = stream.frames or None
            own = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
            self.seconds = own or (container.duration or 0) / av.time_base or None
            if fps and self.seconds:
                self.seconds = (self.count or self.seconds * float(stream.guessed_rate or fps)) / fps

    def _open(self) -> InputContainer:
        try:
            # Absolute, so that FFmpeg never takes "12:30.mp4" for a protocol and an address.
            container = av.open(str(self._path.absolute()), metadata_errors="replace")
        except av.FFmpegError as error:
            raise InputError(f"cannot read {self._path} as a video: {error.strerror}") from error
        videos = container.streams.video
        # FFmpeg would draw a text file as a terminal's screen.
        if not videos or videos[0].codec_context is None or container.format.name == "tty":
            container.close()
            raise InputError(f"{self._path} holds no video that can be decoded")
        return container

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        index = 0
        with self._open() as container:
            try:
                for picture in self._decoded(container):
                    if index == 0:
                        origin, turn = picture.time or 0, _display_matrix(picture)
                        if not thermal and re.match(r"gray(1|f)", picture.format.name):
                            warn_of_counts(self._path)
                    if index >= start:
                        time = index / self.fps if self._retimed or picture.pts is None else picture.time - origin
                        layout = _thermal_layout(picture.format) if thermal else "bgr24"
                        image = picture.to_ndarray(format=layout, width=round(picture.width * self._pixel_aspect))
                        yield Picture(_turned(image, turn), index, time)
                    index += 1
            except (av.FFmpegError, EOFError) as error:
                reason = getattr(error, "strerror", error)
                raise InputError(f"{self._path} is damaged at frame {index}: {reason}") from error

    def _decoded(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        """Decoded pictures. FFmpeg ends quietly on a file that is cut short, so that is checked here."""
        stream, reached = container.streams.video[0], 0.0
        for packet in container.demux():
            if packet.pts is not None:  # sound may outlast the picture
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == stream.index:
                yield from stream.decode(packet)
        length = (container.duration or 0) / av.time_base
        slack = max(0.5, 3 / float(stream.guessed_rate or DEFAULT_FPS))
        if STATE_THEIR_LENGTH.intersection(container.format.name.split(",")) and reached < length - slack:
            raise EOFError(f"it ends after {reached:.1f} s of {length:.1f} s")


def _thermal_layout(stored: av.VideoFormat) -> str:
    """Grey keeps its depth. So does anything deeper than video's 10 bits: that is raw counts, and no palette."""
    if stored.components[0].bits > (8 if stored.name.startswith("gray") else 10):
        return "grayf32le" if stored.name.startswith("grayf") else "gray16le"
    return "gray" if stored.name == "gray" else "bgr24"


def _display_matrix(picture: av.VideoFrame) -> Floats:
    """The (2, 2) matrix that takes a stored row vector (x, y) to where a player shows it, up to scale."""
    stored = picture.side_data.get(Type.DISPLAYMATRIX)
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _turned(image: Heat, matrix: Floats) -> Heat:
    """Apply the nearest quarter turn, and any mirroring."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image, matrix = image.swapaxes(0, 1), matrix[::-1]
    return np.ascontiguousarray(image[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])
