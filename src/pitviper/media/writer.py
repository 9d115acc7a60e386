"""H.264 video that browsers play, yuv420p with even sides, written so that one cut off midway plays too."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from pitviper.geometry import Pixels

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv")
MP4 = {"movflags": "+hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}
"""Half-second fragments that each play without an index. Closing the file makes it an ordinary MP4."""
MKV = {"cluster_time_limit": "500", "flush_packets": "1"}
TICK = Fraction(1, 90000)
BT601 = 6
"""FFmpeg's tag for the matrix used here. Untagged, players would guess BT.709 for large pictures."""


class VideoEncoder:
    """Frames keep their own times. An odd side gains a pixel; later frames are scaled to the first's size."""

    def __init__(self, path: Path, fps: float) -> None:
        options = MKV if path.suffix.lower() == ".mkv" else MP4
        self._container = av.open(str(path.absolute()), "w", container_options=options)
        rate = max(Fraction(fps).limit_denominator(1001), Fraction(1, 1000))
        # Few threads and no B-frames bound the encoder's memory, on any number of cores.
        settings = {"crf": "22", "preset": "superfast", "bf": "0", "threads": "2"}
        self._stream = self._container.add_stream("libx264", rate, settings)
        assert isinstance(self._stream, av.VideoStream)
        self._codec = self._stream.codec_context
        self._codec.pix_fmt, self._codec.time_base = "yuv420p", TICK
        self._codec.colorspace, self._codec.color_range = BT601, ColorRange.MPEG
        self._path, self._last_tick = path, -1

    def write(self, image: Pixels, time: float) -> None:
        height, width, _ = image.shape
        if height % 2 or width % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._last_tick < 0:
            self._codec.height, self._codec.width, _ = image.shape
        picture = av.VideoFrame.from_ndarray(image, "bgr24").reformat(
            self._codec.width, self._codec.height, "yuv420p", dst_colorspace=Colorspace.ITU601
        )
        self._last_tick = max(round(time / TICK), self._last_tick + 1)
        picture.pts, picture.time_base = self._last_tick, TICK
        with self._named_in_errors():
            self._container.mux(self._stream.encode(picture))

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._named_in_errors(), self._container:
            if self._last_tick >= 0:
                self._container.mux(self._stream.encode(None))
