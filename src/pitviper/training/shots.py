"""From stills and labelled frames to shots: objects in small pictures of blue, green, red and heat."""

import math
import zlib
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.datasets.sources import SMALLEST_SIDE
from pitviper.datasets.stills import Still
from pitviper.geometry import Box, ImageArray, Pixels, Region, box_around, centre, side
from pitviper.media.alignment import as_alignment
from pitviper.media.frame import Frame, size_of
from pitviper.media.images import load_image, load_thermal
from pitviper.media.scene import ThermalView, View, VisibleView
from pitviper.media.thermal import GainControl
from pitviper.training.heat import Warmth
from pitviper.training.warps import Shot, landmark, resized, warp

SIZE_IN_SIDES = 8
"""A masked still, or what is kept of a frame, has this many pixels across for each of a target's in the crops."""
CONTEXT_SIDES = 6.4
"""Of a frame, only a crop this many of the target's sides wide is kept."""
SCENE_SIZE = 1400


def still_shots(still: Still, size: int) -> list[Shot]:
    """The largest object of a mask; or all that have boxes; or, without labels, some textured pieces."""
    image, mask = _shrunk(load_image(still.image), size if still.mask else SCENE_SIZE), None
    rng, boxes = _own_rng(still.image.name), list[Box]()
    if still.mask:
        mask, boxes = _largest_object(load_image(still.mask), image)
    elif still.boxes is not None:
        boxes = [box_around(*row) for row in (still.boxes * np.tile(size_of(image), 2)).tolist()]
    if still.thermal:
        heat = load_thermal(still.thermal)
        image = np.dstack([image, resized(GainControl.measure(heat).apply(heat), *size_of(image))])
    else:
        image = Warmth.draw(rng).add_to(image, mask)
    if not still.mask and still.boxes is None:
        boxes = [landmark(image, rng) for _ in range(12)]
    return [Shot(image, box, mask) for box in boxes if _usable(box, image)]


def frame_shots(sequence: Sequence, frames: Iterable[Frame], size: int, shrunk: int = 1) -> Iterator[Shot]:
    """One for each of those labelled frames whose box is of use. Their pictures are so many times `shrunk`."""
    masks, warmth = sequence.masks(), Warmth.draw(_own_rng(sequence.name))
    alignment = as_alignment(sequence.alignment)
    for frame in frames:
        box, leading = Box(*(sequence.truth[sequence.row_at(frame.index)] / shrunk).tolist()), frame.image
        views: list[View] = [] if leading is None else [VisibleView(leading)]
        if (heat := frame.thermal) is not None:
            leading = heat if leading is None else leading
            to_visible = alignment.between(size_of(heat), size_of(leading))
            views.append(ThermalView(heat, GainControl.measure(heat), np.linalg.inv(to_visible)))
        if leading is not None and _usable(box, leading):
            window = Region(*centre(box), CONTEXT_SIDES * side(box.w, box.h), size)
            shot = _context([view.crop(window) for view in views], window, box, leading, frame.index, masks)
            yield (
                shot if len(views) == 2 else Shot(warmth.add_to(shot.image, shot.mask), shot.box, shot.mask, shot.frame)
            )


def _context(
    crops: list[Pixels], window: Region, box: Box, whole: ImageArray, frame: int, masks: Pixels | None
) -> Shot:
    """Each camera's crop in one picture, less what lies beyond the `whole` frame."""
    x, y, w, h = window.to_crop(Box(0, 0, *size_of(whole)))
    left, top = (min(max(0, math.ceil(edge)), window.size // 2) for edge in (x, y))
    kept, mask = np.s_[top : max(top + 2, int(y + h)), left : max(left + 2, int(x + w))], None
    if masks is not None:
        scaling = np.array([[w / masks.shape[2], 0, x], [0, h / masks.shape[1], y]])
        mask = warp(masks[frame] * np.uint8(255), scaling, window.size)[kept].copy()
    inner, image = window.to_crop(box), np.dstack([crops[0][kept], *(heat[kept][..., 0] for heat in crops[1:])])
    return Shot(image, inner._replace(x=inner.x - left, y=inner.y - top), mask, frame)


def _usable(box: Box, picture: ImageArray) -> bool:
    x, y = centre(box)
    return box.w * box.h >= SMALLEST_SIDE**2 and 0 <= x <= picture.shape[1] and 0 <= y <= picture.shape[0]


def _shrunk(image: Pixels, longest: int) -> Pixels:
    zoom = min(1, longest / max(image.shape))
    return resized(image, image.shape[1] * zoom, image.shape[0] * zoom)


def _own_rng(name: str) -> np.random.Generator:
    """The same for an item in every process, whenever it is loaded."""
    return np.random.default_rng(zlib.crc32(name.encode(errors="replace")))


def _largest_object(stored: Pixels, like: Pixels) -> tuple[Pixels, list[Box]]:
    levels = np.maximum.reduce([*stored.transpose(2, 0, 1)])
    mask = resized((levels > levels.max() // 2) * np.uint8(255), *size_of(like))
    count, labels, stats, _ = cv2.connectedComponentsWithStats((mask > 60).astype(np.uint8))
    if count < 2:
        return mask, []
    largest = 1 + int(stats[1:, cv2.CC_STAT_AREA].argmax())
    return mask * (labels == largest), [Box(*stats[largest, :4].tolist())]
