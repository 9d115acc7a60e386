"""Stills with boxes in YOLO's text format: a file for each picture, in `labels/` or beside it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pitviper.datasets.stills import Still, by_stem, for_training
from pitviper.errors import STRICT, Problems
from pitviper.geometry import Floats
from pitviper.tables import ragged_rows

NOT_LABELS = {"classes", "labels", "readme", "train", "val", "test"}
SLACK = 0.01
"""Tools round a box at the edge to a little past it."""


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
