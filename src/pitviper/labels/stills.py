"""A data set for a detector: the labelled frames as pictures, beside YOLO's or COCO's labels."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from PIL import Image

from pitviper.errors import InputError
from pitviper.labels.formats import Labels, still_name, write_coco, write_yolo
from pitviper.media.frame import size_of
from pitviper.media.panels import as_shown
from pitviper.media.reader import Reader


def data_set_files(root: Path) -> list[Path]:
    """Those of a data set that was written there earlier, of either kind."""
    stills = [*root.glob("images/train/frame_*.jpg"), *root.glob("labels/train/frame_*.txt")]
    numbered = [path for path in stills if re.fullmatch("frame_[0-9]{6,}", path.stem)]
    return [root / "data.yaml", root / "annotations/instances_train.json", *numbered]


def write_data_set(
    kind: Literal["yolo", "coco"], labels: Labels, every: int, video: Reader, root: Path
) -> Iterator[int]:
    """Yields how many pictures are written."""
    (write_yolo if kind == "yolo" else write_coco)(labels, every, root)
    folder, size = root / "images/train", labels.size
    folder.mkdir(parents=True, exist_ok=True)
    for count, index in enumerate(labels.stills(every)):
        if not count:
            video.seek(index)
        frame = next((one for one in video if one.index == index), None)
        if frame is None or size_of(picture := as_shown(frame)) != size:
            raise InputError(f"the source has no frame {index} of {size[0]}x{size[1]}: is it the one that was tracked?")
        Image.fromarray(picture[..., ::-1]).save(folder / f"{still_name(index)}.jpg", quality=95)
        yield count + 1
