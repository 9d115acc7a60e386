"""A folder of images, or the pages of one, read as a video."""

import re
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from pitviper.errors import InputError, warn
from pitviper.geometry import Heat, Pixels
from pitviper.media.frame import DEFAULT_FPS, Picture, check_size, even_index, warn_of_counts

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def natural_order(path: Path) -> tuple[list[str | int], Path]:
    """A sort key that puts 2 before 10, whatever the letter case."""
    pieces = re.split(r"([0-9]+)", path.name.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def list_images(folder: Path) -> list[Path]:
    """A folder's images in natural order, without hidden files."""
    found = (path for path in folder.iterdir() if is_image_name(path.name))
    return sorted(found, key=natural_order)


@contextmanager
def _opened(path: Path, thermal: bool = False) -> Iterator[Image.Image]:
    """An image, turned as its EXIF tag says."""
    with _undecoded(path) as stored:
        if thermal and stored.mode.startswith("RGB") and ";16" in str(stored.tile):  # Pillow keeps only 8 bits
            raise InputError(f"{path} has three 16-bit channels: save raw counts as one")
        ImageOps.exif_transpose(stored, in_place=True)
        yield stored


def image_size(path: Path, verify: bool) -> tuple[int, int]:
    """As it is shown. Only with `verify` is more than the header read."""
    with _undecoded(path) as stored:
        (width, height), tags = stored.size, stored.getexif() if "exif" in stored.info else Image.Exif()
        if verify:
            stored.draft(None, (1, 1))
            stored.load()
        return (height, width) if tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else (width, height)


@contextmanager
def _undecoded(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as stored:
            check_size(path, *stored.size)
            yield stored
    except InputError:
        raise
    except (OSError, SyntaxError, TypeError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path} as an image: {error}") from error


def _bgr(stored: Image.Image) -> Pixels:
    if stored.mode.startswith("I;16"):  # Pillow would clip these to 255, not scale them
        return np.dstack([(np.asarray(stored) >> 8).astype(np.uint8)] * 3)
    packed = bytearray((stored if stored.mode == "RGB" else stored.convert("RGB")).tobytes("raw", "BGR"))
    return np.frombuffer(packed, np.uint8).reshape(stored.height, stored.width, 3)


def _heat(stored: Image.Image) -> Heat:
    return np.array(stored) if stored.mode[0] in "IF" or stored.mode == "L" else _bgr(stored)


def _pixels(stored: Image.Image, thermal: bool, source: Path) -> Heat:
    if not thermal and stored.mode[0] in "IF":
        warn_of_counts(source)
    return _heat(stored) if thermal else _bgr(stored)


def load_image(path: Path) -> Pixels:
    """(H, W, 3) BGR bytes."""
    with _opened(path) as stored:
        return _bgr(stored)


def load_reduced(path: Path, most: int) -> tuple[Pixels, int]:
    """`load_image`, and how many times smaller: up to `most`, where the format is then quicker to decode."""
    with _undecoded(path) as stored:
        width, upright = stored.width, stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        drafted = upright and stored.draft(None, (max(1, width // most), max(1, stored.height // most)))
        ImageOps.exif_transpose(stored, in_place=True)
        return _bgr(stored), round(width / drafted[1][2]) if drafted else 1


def load_heat(path: Path) -> Heat:
    """A thermal picture, with all the depth that it was stored in."""
    with _opened(path, thermal=True) as stored:
        return _heat(stored)


class ImageFolder:
    """`timed` says that a frame rate was given."""

    def __init__(self, folder: Path, fps: float | None) -> None:
        self._paths = list_images(folder)
        if not self._paths:
            raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))})")
        self.fps, self.timed = fps or DEFAULT_FPS, fps is not None
        self.count: int | None = len(self._paths)
        self.seconds: float | None = len(self._paths) / self.fps

    def index_at(self, time: float) -> int:
        return min(even_index(time, self.fps), self.count or 0)

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        folder, sizes, mixed = self._paths[0].parent, deque[tuple[int, int]](maxlen=3), False
        for index in range(start, len(self._paths)):
            with _opened(self._paths[index], thermal) as stored:
                pixels = _pixels(stored, thermal, folder)
                sizes.append(stored.size)
            if not mixed and (mixed := len(sizes) == 3 and sizes[0] == sizes[2] != sizes[1]):
                warn(f"the images in {folder} alternate in size: if they are of two cameras, give each its own folder")
            yield Picture(pixels, index, index / self.fps)


class ImageStack:
    """A TIFF file whose pages are the frames. FFmpeg would read only the first."""

    SUFFIXES = (".tif", ".tiff")

    def __init__(self, path: Path, fps: float | None) -> None:
        self._path, self.fps, self.timed = path, fps or DEFAULT_FPS, fps is not None
        with _opened(path) as stored:
            self._pages: int = getattr(stored, "n_frames", 1)
        self.count: int | None = self._pages
        self.seconds: float | None = self._pages / self.fps

    def index_at(self, time: float) -> int:
        return min(even_index(time, self.fps), self.count or 0)

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        with _opened(self._path, thermal) as stored:
            for index in range(start, self._pages):
                stored.seek(index)
                check_size(self._path, *stored.size)
                yield Picture(_pixels(stored, thermal, self._path), index, index / self.fps)
