"""The labelled frames as pictures, beside YOLO's or COCO's labels."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from pitviper.errors import InputError
from pitviper.exports.formats import still_name
from pitviper.homography import Size
from pitviper.media.frame import size_of
from pitviper.media.panels import as_shown
from pitviper.media.reader import Reader


def write_stills(video: Reader, frames: Iterable[int], size: Size, folder: Path) -> Iterator[int]:
    """Yields how many are written. `frames` must be rising."""
    folder.mkdir(parents=True, exist_ok=True)
    for count, index in enumerate(frames):
        if not count:
            video.seek(index)
        frame = next((one for one in video if one.index == index), None)
        if frame is None or size_of(picture := as_shown(frame)) != size:
            raise InputError(f"the source has no frame {index} of {size[0]}x{size[1]}: is it the one that was tracked?")
        Image.fromarray(picture[..., ::-1]).save(folder / f"{still_name(index)}.jpg", quality=95)
        yield count + 1
