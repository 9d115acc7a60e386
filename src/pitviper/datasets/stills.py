"""Labelled stills: with object masks, or with boxes in YOLO's text format. Any may have a thermal picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pitviper.errors import STRICT, Problems
from pitviper.geometry import Floats
from pitviper.media.images import list_images
from pitviper.tables import ragged_rows

NOT_LABELS = {"classes", "labels", "readme", "train", "val", "test"}
SLACK = 0.01
"""Tools round a box at the edge to a little past it."""


@dataclass(frozen=True, eq=False, slots=True)
class Still:
    image: Path
    mask: Path | None = None
    boxes: Floats | None = None
    """(N, 4) centre x, centre y, width and height, as shares of the picture's."""
    thermal: Path | None = None
    """The same scene through a thermal camera, aligned with the image."""
    size: tuple[float, float] | None = None
    """The picture's width and height, where the labels state them."""


def by_stem(folder: Path) -> dict[str, Path]:
    return {image.stem: image for image in list_images(folder)} if folder.is_dir() else {}


def find_masked(root: Path) -> list[Still]:
    """Images in a folder named like `*Image*`, with a mask of the same name in one like `*Mask*`."""
    masks = {mask.stem.removesuffix("_mask"): mask for mask in _images_under(root, "mask")}
    images = _images_under(root, "image", but="mask") if masks else []
    heat = {image.stem: image for image in _images_under(root, "thermal")} if images else {}
    return [Still(image, masks[image.stem], thermal=heat.get(image.stem)) for image in images if image.stem in masks]


def for_training(places: list[Path], root: Path) -> list[Path]:
    """Of the splits of a set of stills: those named so, or else all."""
    return [place for place in places if "train" in str(place.relative_to(root)).lower()] or places


def _images_under(root: Path, word: str, but: str = "/") -> list[Path]:
    folders = sorted(folder for folder in root.iterdir() if folder.is_dir() and word in folder.name.lower())
    return [image for folder in folders if but not in folder.name.lower() for image in list_images(folder)]


def find_yolo(root: Path, problems: Problems) -> list[Still]:
    """A picture with a partner in `thermal/` is of use even without a label."""
    places, stills = dict(_places(root)), []
    for folder in for_training(list(places), root):
        images, (labels, thermal) = by_stem(folder), places[folder]
        texts = {path.stem: path for path in sorted(labels.glob("[!.]*.[tT][xX][tT]"))}
        heat = by_stem(thermal)
        if labels == folder and not heat and not texts.keys() & images.keys():  # the frames of a sequence
            continue
        strays = (path for stem, path in texts.items() if stem not in images and stem.lower() not in NOT_LABELS)
        problems.add(*(f"{path} has no picture of its name in {folder}" for path in strays))
        for stem, image in images.items():
            with problems.noted():
                boxes = _read_boxes(texts[stem]) if stem in texts else None
                if boxes is not None or stem in heat:
                    stills.append(Still(image, boxes=boxes, thermal=heat.get(stem)))
    return stills


def _places(root: Path) -> Iterator[tuple[Path, tuple[Path, Path]]]:
    """Each folder of pictures, with those of its labels and its thermal pictures."""
    for base in (root, *sorted(path.parent for path in root.glob("*/[lL]abels"))):
        named = {path.name.lower(): path for path in base.iterdir()}
        images, labels, thermal = (named.get(name, base / name) for name in ("images", "labels", "thermal"))
        if images.is_dir() and (labels.is_dir() or not any(name.startswith("groundtruth") for name in named)):
            for split in ("", *sorted(path.name for path in labels.glob("*/"))):
                yield images / split, (labels / split if labels.is_dir() else images, thermal / split)
    for folder in (root, *sorted(root.glob("obj_*_data"))):
        if not (folder / "thermal").is_dir():
            yield folder, (folder, folder / "thermal")


def _read_boxes(path: Path) -> Floats | None:
    """A row is a class, then centre x, centre y, w, h and perhaps a score; or a class and a polygon."""
    boxes, faults = [], []
    for line, (_, *numbers) in ragged_rows(path, 5).items():
        polygon = len(numbers) >= 6 and len(numbers) % 2 == 0
        shares = np.reshape(numbers if polygon else numbers[:4], (-1, 2))
        box = np.r_[(shares.min(0) + shares.max(0)) / 2, np.ptp(shares, axis=0)] if polygon else shares.ravel()
        if not ((box >= -SLACK) & (box <= 1 + SLACK)).all():
            faults.append(f"{path}, line {line}: YOLO boxes are shares of the picture, from 0 to 1, not pixels or NaN")
        boxes.append(box)
    STRICT.add(*faults)
    return np.array(boxes, np.float32) if boxes else None
