"""The footage that pairs are drawn from, decoded on first use and kept small in memory."""

import math
import zlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from pitviper.datasets.benchmarks import training_sequences
from pitviper.datasets.sequences import Sequence
from pitviper.datasets.stills import Still, find_boxed, find_masked
from pitviper.errors import InputError
from pitviper.geometry import Box, Heat, Pixels, Window, box_around, centre, side
from pitviper.media.images import load_heat, load_image
from pitviper.media.thermal import Tone
from pitviper.tables import read_table
from pitviper.training.heat import Warmth
from pitviper.training.warps import Shot, landmark, resized, warp

STILL_SIDE, SCENE_SIDE = 256, 1400
CONTEXT_SIZE, CONTEXT_SIDES = 256, 6.4
"""Of a video frame, only a crop this large and this many target sides wide is kept."""
SMALLEST_SIDE = 7


class Pool:
    """Items of one kind, from several folders.

    A folder is drawn in proportion to the cube root of its size, so that a small one still counts.
    """

    def __init__(self, folders: Iterable[list[Still] | list[Sequence]]) -> None:
        self._folders = [items for items in folders if items]
        self._weights = np.cbrt([len(items) for items in self._folders])
        self._loaded: dict[Still | Sequence, list[Shot]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._folders))

    def draw(self, rng: np.random.Generator) -> list[Shot]:
        """The shots of one item: never none."""
        items = self._folders[rng.choice(len(self._folders), p=self._weights / self._weights.sum())]
        first = int(rng.integers(len(items)))
        for step in range(len(items)):
            item = items[(first + step * 7919) % len(items)]  # a prime stride visits each, out of order
            if item not in self._loaded:
                self._loaded[item] = _load(item)
            if self._loaded[item]:
                return self._loaded[item]
        where = item.file.parent if isinstance(item, Sequence) else item.image
        raise InputError(f"no object in {where.parent} is inside its picture and {SMALLEST_SIDE} pixels or more across")


class Footage:
    """All the training data in some folders, whose layouts are recognised."""

    def __init__(self, folders: Iterable[Path]) -> None:
        found = [_survey(folder) for folder in folders]
        self.masked = Pool(masked for masked, _, _ in found)
        """Each draw is the largest object of a masked still."""
        self.boxed = Pool([still for still in boxed if not still.thermal] for _, boxed, _ in found)
        """Each draw is all the objects of a boxed still."""
        self.paired = Pool([still for still in boxed if still.thermal] for _, boxed, _ in found)
        """Likewise, for stills whose thermal picture is real."""
        self.clips = Pool(sequences for _, _, sequences in found)
        """Each draw is one object through the labelled frames of a video."""


def _survey(folder: Path) -> tuple[list[Still], list[Still], list[Sequence]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    masked, boxed = find_masked(folder), find_boxed(folder)
    found = masked, boxed, [] if masked or boxed else training_sequences(folder)
    if not any(found):
        raise InputError(
            f"{folder} holds no training data: expected a benchmark, folders with groundtruth.txt and a video, "
            "images/ with masks/, or images/ with labels/"
        )
    return found


def _load(item: Still | Sequence) -> list[Shot]:
    if isinstance(item, Sequence):
        return _load_clip(item)
    mask = item.label if item.label and item.label.suffix.lower() != ".txt" else None
    shots = _load_cutout(item, mask) if mask else _load_scene(item)
    return [shot for shot in shots if _usable(shot.box, shot.image)]


def _usable(box: Box, image: Pixels) -> bool:
    x, y = centre(box)
    return box.w * box.h >= SMALLEST_SIDE**2 and 0 <= x <= image.shape[1] and 0 <= y <= image.shape[0]


def _shrunk(image: Pixels, longest: int) -> Pixels:
    zoom = min(1, longest / max(image.shape))
    return resized(image, image.shape[1] * zoom, image.shape[0] * zoom)


def _own_rng(path: Path) -> np.random.Generator:
    """The same for an item in every process, whenever it is loaded."""
    return np.random.default_rng(zlib.crc32(path.name.encode(errors="replace")))


def _with_heat(still: Still, image: Pixels, mask: Pixels | None = None) -> Pixels:
    if still.thermal is None:
        return Warmth.draw(_own_rng(still.image)).add_to(image, mask)
    return np.dstack([image, _toned(load_heat(still.thermal), image)])


def _toned(heat: Heat, like: Pixels | None) -> Pixels:
    toned = Tone.measure(heat).apply(heat)
    return toned if like is None else resized(toned, like.shape[1], like.shape[0])


def _load_cutout(still: Still, label: Path) -> list[Shot]:
    image = _shrunk(load_image(still.image), STILL_SIDE)
    stored = np.maximum.reduce([*load_image(label).transpose(2, 0, 1)])
    mask = resized((stored > stored.max() // 2) * np.uint8(255), image.shape[1], image.shape[0])
    count, labels, stats, _ = cv2.connectedComponentsWithStats((mask > 60).astype(np.uint8))
    if count < 2:
        return []
    largest = 1 + int(stats[1:, cv2.CC_STAT_AREA].argmax())
    mask = mask * (labels == largest)
    return [Shot(_with_heat(still, image, mask), Box(*stats[largest, :4].tolist()), mask)]


def _load_scene(still: Still) -> list[Shot]:
    image = _with_heat(still, _shrunk(load_image(still.image), SCENE_SIDE))
    if still.label is None:
        rng = _own_rng(still.image)
        return [Shot(image, landmark(image, rng)) for _ in range(12)]
    shares = read_table(still.label, 5)[:, 1:]
    if not (np.abs(shares) < 1.5).all():
        raise InputError(f"{still.label}: YOLO boxes are shares of the picture, from 0 to 1, not pixels or NaN")
    rows = shares * np.tile(image.shape[1::-1], 2)
    return [Shot(image, box_around(x, y, w, h)) for x, y, w, h in rows.tolist() if min(w, h) > 0]


def _load_clip(sequence: Sequence) -> list[Shot]:
    shots, masks, warmth = [], sequence.masks(), Warmth.draw(_own_rng(Path(sequence.name)))
    for frame in sequence.frames():
        box = Box(*sequence.boxes[frame.index].tolist())
        pictures = [] if frame.image is None else [frame.image]
        if frame.thermal is not None:
            pictures.append(np.dstack([_toned(frame.thermal, frame.image)] * 3))
        if _usable(box, pictures[0]):  # never true of NaN
            shot, *real = (_context(one, box, None if masks is None else masks[frame.index]) for one in pictures)
            image = np.dstack([shot.image, real[0].image[..., 0]]) if real else warmth.add_to(shot.image, shot.mask)
            shots.append(Shot(image, shot.box, shot.mask))
    return shots


def _context(image: Pixels, box: Box, mask: Pixels | None) -> Shot:
    """The part of a frame around a box, cropped as the tracker crops it, less the padding."""
    height, width = image.shape[:2]
    window = Window(*centre(box), CONTEXT_SIDES * side(box.w, box.h), CONTEXT_SIZE)
    x, y, w, h = window.to_crop(Box(0, 0, width, height))
    left, top = (min(max(0, math.ceil(edge)), CONTEXT_SIZE // 2) for edge in (x, y))
    kept = np.s_[top : max(top + 2, int(y + h)), left : max(left + 2, int(x + w))]
    if mask is not None:
        scaling = np.array([[w / mask.shape[1], 0, x], [0, h / mask.shape[0], y]])
        mask = warp((mask > 0) * np.uint8(255), scaling, CONTEXT_SIZE)[kept].copy()
    inner = window.to_crop(box)
    return Shot(window.crop(image)[kept].copy(), inner._replace(x=inner.x - left, y=inner.y - top), mask)
