"""`read`: frames from a video file or a folder of images, visible or thermal or both."""

import math
import os
from pathlib import Path
from typing import Self, get_args

from pitviper.errors import InputError
from pitviper.media.frame import Frame
from pitviper.media.images import ImageFolder, ImageStack
from pitviper.media.pairing import Paired, Single, Split, Stream
from pitviper.media.video import VideoFile

FPS_RANGE = (0.001, 10000)


class Reader:
    """An iterator of frames, made by `read`. It decodes one frame at a time."""

    def __init__(self, source: Single | Paired) -> None:
        self._source = source
        self._frames = source.frames(0)

    @property
    def fps(self) -> float:
        """The nominal frame rate. Each frame carries its own true time."""
        return self._source.fps

    @property
    def count(self) -> int | None:
        """The number of frames that the source declares, if it does."""
        return self._source.count

    def seek(self, index: int) -> None:
        """Make frame `index` the next one. Past the last frame, iteration ends."""
        if index < 0:
            raise InputError(f"frames count from 0, so there is no frame {index}")
        self.close()
        self._frames = self._source.frames(index)

    def close(self) -> None:
        self._frames.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        return next(self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read(
    source: str | os.PathLike[str] | None = None,
    *,
    fps: float | None = None,
    thermal: str | os.PathLike[str] | None = None,
    thermal_fps: float | None = None,
    thermal_offset: float | None = None,
    split: Split | None = None,
) -> Reader:
    """Open a video file or a folder of images, with or without a thermal one.

    Args:
        source: Any file that FFmpeg decodes, a TIFF of many pages, or a folder whose images are
            taken in natural order. Leave it out to read thermal alone.
        fps: Time the frames by this rate. If not given, a video's own timestamps, and 30 for images.
        thermal: Likewise, from a thermal camera. Each frame gets the picture nearest to it in time.
            Images with no rate given are paired in order, and must be as many as the other's frames.
        thermal_fps: As `fps`, for `thermal`.
        thermal_offset: Seconds by which the thermal recording started later; negative if earlier.
        split: `source` shows both cameras side by side, with thermal in the half named.

    Raises:
        InputError: A source is missing or unreadable, or the two cannot be paired; while iterating,
            a frame is damaged.
    """
    if split is not None and (split not in get_args(Split) or thermal is not None or source is None):
        raise InputError("split takes one source that shows both cameras, and thermal-left or thermal-right")
    if thermal_offset is not None and (source is None or thermal is None):
        raise InputError("a thermal offset is for two recordings, a visible and a thermal one")
    if not math.isfinite(thermal_offset or 0):
        raise InputError(f"the thermal offset must be a finite number of seconds, not {thermal_offset}")
    if thermal is None:
        if source is None or thermal_fps is not None:
            raise InputError(
                "give a source, or a thermal one" if source is None else "a thermal frame rate needs a thermal source"
            )
        return Reader(Single(_open(source, fps), split or "visible"))
    if source is None:
        return Reader(Single(_open(thermal, fps if thermal_fps is None else thermal_fps), "thermal"))
    return Reader(Paired(_open(source, fps), _open(thermal, thermal_fps), thermal_offset))


def _open(source: str | os.PathLike[str], fps: float | None) -> Stream:
    path = Path(source)
    if fps is not None and not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise InputError(f"the frame rate must be from {FPS_RANGE[0]} to {FPS_RANGE[1]}, not {fps}")
    try:
        if path.is_dir():
            return ImageFolder(path, fps)
        if path.is_file():
            return ImageStack(path, fps) if path.suffix.lower() in ImageStack.SUFFIXES else VideoFile(path, fps)
        raise InputError(f"{source} is not a file or a folder" if path.exists() else f"{source} does not exist")
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from error
