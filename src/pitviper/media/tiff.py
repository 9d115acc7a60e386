"""TIFF files, through tifffile. It takes a while to import, so import this module only when one is met."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC, TiffPage

from pitviper.errors import InputError
from pitviper.geometry import ImageArray
from pitviper.media.frame import check_size

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters is raised, in one line

ORIENTATION = 274
"""The tag that says how to turn the picture."""


class Tiff:
    """The frames of an open file: its pages, less any thumbnails and masks."""

    def __init__(self, path: Path, file: tifffile.TiffFile) -> None:
        self._path, self._file = path, file
        every = [page.aspage() for page in file.pages]
        pages = [page for page in every if not page.is_reduced and not page.is_mask] or every
        widest = max(page.imagewidth for page in pages)
        large = [page for page in pages if 2 * page.imagewidth > widest]
        # A thumbnail need not be marked as one. There is then one for the file, or one for each frame.
        self._pages = large if len(pages) - len(large) in (1, len(large)) else pages
        self.count = len(self._pages)
        if len(every) == 1 and file.series[0].is_truncated:  # one directory, then the frames end to end
            self.count = file.series[0].size // pages[0].size
        if (file.is_imagej or file.is_ome) and file.series[0].ndim > pages[0].ndim + 1:
            raise InputError(f"{path} has several channels or slices at each time: save one as a stack of its own")
        file.filehandle.seek(file.pages.next_page_offset or 0)
        more_pages = any(file.filehandle.read(file.tiff.offsetsize))
        if more_pages or self.count < (file.imagej_metadata or {}).get("images", 0):
            raise InputError(f"cannot read {path}: it is cut short, or its list of pages is damaged")

    @property
    def size(self) -> tuple[int, int]:
        """The first frame's width and height, as it is shown."""
        page = self._pages[0]
        size = page.imagewidth, page.imagelength
        check_size(self._path, *size)
        return size[::-1] if page.tags.valueof(ORIENTATION) in (5, 6, 7, 8) else size

    def frame(self, index: int) -> ImageArray:
        """(H, W) grey or (H, W, 3) BGR, upright, at the depth that it was stored in."""
        page = self._pages[min(index, len(self._pages) - 1)]
        check_size(self._path, page.imagewidth, page.imagelength)
        if index < len(self._pages):
            stored = page.asarray(maxworkers=1)
        else:
            self._file.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
            stored = self._file.filehandle.read_array(self._file.byteorder + np.dtype(page.dtype).char, page.size)
        planes, _, height, width, samples = page.shaped
        channels = np.moveaxis(stored.reshape(planes, height, width, samples), 0, -1).reshape(height, width, -1)
        return _upright(self._grey_or_bgr(channels, page), page.tags.valueof(ORIENTATION, 1))

    def _grey_or_bgr(self, channels: ImageArray, page: TiffPage) -> ImageArray:
        kind = page.photometric
        if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
            colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
            return np.asarray(colours[::-1].T.astype(np.uint8)[channels[..., 0].astype(np.intp)])
        if kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
            grey = channels[..., 0]
            if page.bitspersample < 8:
                grey = grey.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
            return 255 - grey if kind == PHOTOMETRIC.MINISWHITE and grey.dtype == np.uint8 else grey
        if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression in (6, 7)):  # JPEG gives RGB
            return channels[..., 2::-1]
        mode = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr"}.get(PHOTOMETRIC(kind))
        if mode is None or channels.dtype != np.uint8:
            raise InputError(f"{self._path} holds {PHOTOMETRIC(kind).name} colours: save it as RGB or grey")
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), channels.tobytes())
        return np.asarray(image.convert("RGB"))[..., ::-1]


@contextmanager
def open_tiff(path: Path) -> Iterator[Tiff]:
    try:
        with tifffile.TiffFile(path) as file:
            yield Tiff(path, file)
    except (InputError, Warning):
        raise
    except Exception as error:  # a damaged file can raise nearly anything, and each codec has an error of its own
        raise InputError(f"cannot read {path} as a TIFF file: {error}") from error


def _upright(image: ImageArray, orientation: int) -> ImageArray:
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    return np.ascontiguousarray(image)
