"""A folder of images, or the pages of one, read as a video."""

import re
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from pitviper.errors import InputError, warn
from pitviper.geometry import ImageArray, Pixels
from pitviper.media.frame import DEFAULT_FPS, Picture, check_size, even_index, size_of, warn_of_counts

if TYPE_CHECKING:
    from pitviper.media.tiff import Tiff

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
TIFF_SUFFIXES = (".tif", ".tiff")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def list_images(folder: Path) -> list[Path]:
    """A folder's images without hidden files, in natural order: 2 before 10 and 7.05 before 7.1, in any letter case."""
    paths = [path for path in folder.iterdir() if is_image_name(path.name)]
    number = re.compile(r"([0-9]+(?:\.[0-9]+)?)" if _has_decimals([path.stem for path in paths]) else "([0-9]+)")

    def key(path: Path) -> tuple[list[str | Decimal], Path]:
        pieces = number.split(path.stem.casefold())
        return [Decimal(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path

    return sorted(paths, key=key)


def _has_decimals(names: list[str]) -> bool:
    """Whether the digits after a dot are a fraction, as in 7.05 and 7.1, and not a counter, as in 7.9 and 7.10."""
    numbers = {found for name in names for found in re.findall(r"([0-9]+)\.([0-9]+)", name)}
    if len({(whole, digits.rstrip("0")) for whole, digits in numbers}) < len(numbers):
        return False
    long = [digits for _, digits in numbers if len(digits) > 1]
    return any(digits.startswith("0") for digits in long) or not any(digits.endswith("0") for digits in long)


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in TIFF_SUFFIXES


def _open_tiff(path: Path) -> AbstractContextManager["Tiff"]:
    from pitviper.media.tiff import open_tiff

    return open_tiff(path)


@contextmanager
def _open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as stored:
            check_size(path, *stored.size)
            yield stored
    except InputError:
        raise
    except (OSError, SyntaxError, TypeError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path} as an image: {error}") from error


def image_size(path: Path, verify: bool) -> tuple[int, int]:
    """Width and height after EXIF rotation. Only the header is read, unless `verify` is set."""
    if is_tiff(path):
        with _open_tiff(path) as tiff:
            return size_of(tiff.frame(0)) if verify else tiff.size
    with _open_image(path) as stored:
        (width, height), tags = stored.size, stored.getexif() if "exif" in stored.info else Image.Exif()
        if verify:
            stored.draft(None, (1, 1))
            stored.load()
        return (height, width) if tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else (width, height)


def _load(path: Path, thermal: bool = False) -> ImageArray:
    """(H, W) grey of its own depth, or (H, W, 3) BGR, turned as its tag says."""
    if is_tiff(path):
        with _open_tiff(path) as tiff:
            return tiff.frame(0)
    with _open_image(path) as stored:
        if thermal and stored.mode.startswith("RGB") and ";16" in str(stored.tile):  # Pillow keeps only 8 bits
            raise InputError(f"{path} has three 16-bit channels: save raw counts as one")
        return _as_array(stored)


def _as_array(stored: Image.Image) -> ImageArray:
    ImageOps.exif_transpose(stored, in_place=True)
    if stored.mode[0] in "IF" or stored.mode == "L":
        return np.array(stored)
    packed = bytearray((stored if stored.mode == "RGB" else stored.convert("RGB")).tobytes("raw", "BGR"))
    return np.frombuffer(packed, np.uint8).reshape(stored.height, stored.width, 3)


def _as_visible(pixels: ImageArray) -> Pixels:
    if pixels.dtype == np.uint16:
        pixels = pixels >> 8
    elif pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32)).clip(0, 255)
    shown = pixels.astype(np.uint8, copy=False)
    return np.dstack([shown] * 3) if shown.ndim == 2 else shown


def _as_thermal(pixels: ImageArray, source: Path) -> ImageArray:
    if pixels.ndim == 3 and pixels.dtype != np.uint8:
        raise InputError(f"{source} has three {8 * pixels.itemsize}-bit channels: save raw counts as one")
    return pixels


def _as_frame(pixels: ImageArray, thermal: bool, source: Path) -> ImageArray:
    if not thermal and pixels.ndim == 2 and pixels.dtype != np.uint8:
        warn_of_counts(source)
    return _as_thermal(pixels, source) if thermal else _as_visible(pixels)


def load_image(path: Path) -> Pixels:
    """(H, W, 3) BGR bytes."""
    return _as_visible(_load(path))


def load_reduced(path: Path, most: int) -> tuple[Pixels, int]:
    """The image, reduced up to `most` times if that makes it quicker to decode, and the factor used."""
    if is_tiff(path):
        return load_image(path), 1
    with _open_image(path) as stored:
        width, upright = stored.width, stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        drafted = upright and stored.draft(None, (max(1, width // most), max(1, stored.height // most)))
        return _as_visible(_as_array(stored)), round(width / drafted[1][2]) if drafted else 1


def load_thermal(path: Path) -> ImageArray:
    """A thermal picture, with all the depth that it was stored in."""
    return _as_thermal(_load(path, thermal=True), path)


class _Images:
    """Pictures without times of their own. `timed` says that a frame rate was given."""

    skipped: frozenset[int] = frozenset()
    """Always empty: an image that cannot be read is an error, which names the file."""

    def __init__(self, path: Path, count: int, fps: float | None) -> None:
        self.path, self.count = path, count
        self.fps, self.timed = fps or DEFAULT_FPS, fps is not None
        self.seconds = count / self.fps

    def index_at(self, time: float) -> int:
        return min(even_index(time, self.fps), self.count)


class ImageFolder(_Images):
    def __init__(self, folder: Path, fps: float | None) -> None:
        self._paths = list_images(folder)
        if not self._paths:
            raise InputError(f"{folder} holds no images ({', '.join(SUFFIXES)})")
        super().__init__(folder, len(self._paths), fps)

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        folder, sizes, mixed = self.path, deque[tuple[int, int]](maxlen=3), False
        for index in range(start, self.count):
            pixels = _as_frame(_load(self._paths[index], thermal), thermal, folder)
            sizes.append(size_of(pixels))
            if not mixed and (mixed := len(sizes) == 3 and sizes[0] == sizes[2] != sizes[1]):
                warn(f"the images in {folder} alternate in size: if they are of two cameras, give each its own folder")
            yield Picture(pixels, index, index / self.fps)


class ImageStack(_Images):
    """A TIFF file with many frames. FFmpeg would read only the first."""

    def __init__(self, path: Path, fps: float | None) -> None:
        with _open_tiff(path) as tiff:
            super().__init__(path, tiff.count, fps)

    def pictures(self, start: int, thermal: bool) -> Generator[Picture]:
        with _open_tiff(self.path) as tiff:
            for index in range(start, self.count):
                yield Picture(_as_frame(tiff.frame(index), thermal, self.path), index, index / self.fps)
