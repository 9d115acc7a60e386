"""Other tools' formats: MOT text, CVAT's XML for video, and YOLO and COCO data sets.

None of them gets the box of a lost target. Each is written row by row, so memory holds no more than the `Tracks`.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Literal, NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from pitviper.errors import InputError
from pitviper.geometry import Box, centre_and_size
from pitviper.homography import Size
from pitviper.labels.tracks import Row, Tracks
from pitviper.media.frame import size_of
from pitviper.media.panels import as_shown
from pitviper.media.reader import Reader

PICTURES, YOLO_LABELS, YOLO_FILE = "images/train", "labels/train", "data.yaml"
COCO_FILE = "annotations/instances_train.json"


class Labels(NamedTuple):
    """Tracks, with what the formats need to know of their video.

    Attributes:
        size: Of the pictures that the boxes are in.
        frames: How many the video has.
        stored_scale: From those pixels to the video's stored ones: see `media.reader.stored_scale`.
    """

    tracks: Tracks
    size: Size
    frames: int
    stored_scale: tuple[float, float] = (1.0, 1.0)

    def stills(self, every: int) -> Tracks:
        """The rows to train a detector on. A frame with a lost target may show it unlabelled, and is left out."""
        frames = self.tracks.frames
        wanted = ((frames - frames[:1]) % every == 0) & ~np.isin(frames, frames[self.tracks.lost])
        return self.tracks.where(wanted).inside(self.size)

    def count_stills(self, every: int) -> int:
        return len(np.unique(self.stills(every).frames))


def write_mot(tracks: Tracks, path: Path) -> None:
    """Frames, targets and pixels count from 1.

    The last three columns are those of a gt.txt: the row counts, is of class 1, and is fully visible. TrackEval
    drops a row of truth whose seventh column is under 1, and scores only class 1.
    """
    ids = {name: number for number, name in enumerate(tracks.names, 1)}
    lines = (
        f"{frame + 1},{ids[target]},{x + 1:.2f},{y + 1:.2f},{w:.2f},{h:.2f},1,1,1"
        for frame, target, (x, y, w, h), *_ in tracks.where(~tracks.lost)
    )
    _write_lines(path, lines)


def write_cvat(labels: Labels, path: Path) -> None:
    """CVAT shows a video's stored pixels, even where a player stretches them."""
    _write_lines(path, _cvat_lines(labels))


def _cvat_lines(labels: Labels) -> Iterator[str]:
    tracks, (across, down) = labels.tracks.inside(labels.size), labels.stored_scale
    width, height = round(labels.size[0] * across), round(labels.size[1] * down)
    yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta>\n    <task>'
    yield f"      <size>{labels.frames}</size>\n      <mode>interpolation</mode>"
    yield f"      <start_frame>0</start_frame>\n      <stop_frame>{labels.frames - 1}</stop_frame>"
    yield f"      <original_size><width>{width}</width><height>{height}</height></original_size>\n      <labels>"
    for name in dict.fromkeys(tracks.classes):
        yield f"        <label><name>{escape(name)}</name></label>"
    yield "      </labels>\n    </task>\n  </meta>"
    for number, own in enumerate(tracks.by_target()):
        if not len(own):
            continue
        yield f'  <track id="{number}" label={quoteattr(tracks.classes[number])} source="auto">'
        for frame, outside, (x, y, w, h) in _keyframes(own, labels.frames):
            edges = {"xtl": x * across, "ytl": y * down, "xbr": (x + w) * across, "ybr": (y + h) * down}
            attributes = " ".join(f'{name}="{round(value, 2)}"' for name, value in edges.items())
            yield f'    <box frame="{frame}" keyframe="1" outside="{int(outside)}" occluded="0" {attributes} />'
        yield "  </track>"
    yield "</annotations>"


def _keyframes(track: Tracks, frames: int) -> Iterator[tuple[int, bool, Box]]:
    """CVAT carries a box on until a frame says `outside`, so each stretch ends with one."""
    following = chain(track.frames[1:], [frames])
    for row, next_frame in zip(track, following, strict=True):
        if row.frame < frames:
            yield row.frame, False, row.box
        if row.frame + 1 < min(next_frame, frames):
            yield row.frame + 1, True, row.box


def data_set_files(root: Path) -> list[Path]:
    """Those of a data set that was written there earlier, of either kind."""
    stills = [*root.glob(f"{PICTURES}/frame_*.jpg"), *root.glob(f"{YOLO_LABELS}/frame_*.txt")]
    numbered = [path for path in stills if re.fullmatch("frame_[0-9]{6,}", path.stem)]
    return [root / YOLO_FILE, root / COCO_FILE, *numbered]


def write_data_set(
    kind: Literal["yolo", "coco"], labels: Labels, every: int, video: Reader, root: Path
) -> Iterator[int]:
    """The labelled frames as pictures, and then their labels. Yields how many pictures are written.

    A damaged frame that the reader passes over gets neither.
    """
    stills, (width, height), written = labels.stills(every), labels.size, list[int]()
    (root / PICTURES).mkdir(parents=True, exist_ok=True)
    frame = None
    for index in np.unique(stills.frames).tolist():
        if frame is None:
            video.seek(index)
        if frame is None or frame.index < index:
            frame = next((one for one in video if one.index >= index), None)
        if frame is None or size_of(picture := as_shown(frame)) != labels.size:
            raise InputError(f"the source has no frame {index} of {width}x{height}: is it the one that was tracked?")
        if frame.index == index:
            Image.fromarray(picture[..., ::-1]).save(root / PICTURES / f"{_still_name(index)}.jpg", quality=95)
            written.append(index)
            yield len(written)
    write = _write_yolo if kind == "yolo" else _write_coco
    write(stills.where(np.isin(stills.frames, written)), labels.size, root)


def _still_name(frame: int) -> str:
    """As CVAT names a video's frames."""
    return f"frame_{frame:06}"


def _class_numbers(tracks: Tracks) -> tuple[dict[str, int], dict[str, int]]:
    """From 0: by the class's name, and by the target's."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(tracks.classes))}
    return numbers, {target: numbers[name] for target, name in zip(tracks.names, tracks.classes, strict=True)}


def _write_yolo(stills: Tracks, size: Size, root: Path) -> None:
    """Ultralytics' layout. It cannot mix polygons with boxes, so there are polygons only if every row has a mask.

    A name in JSON's quotes is valid YAML.
    """
    (root / YOLO_LABELS).mkdir(parents=True, exist_ok=True)
    classes, class_of = _class_numbers(stills)
    as_polygons = bool(stills.masks) and stills.masked.all()

    def line(row: Row) -> str:
        pairs = row.mask.polygon() if row.mask and as_polygons else np.reshape(centre_and_size(row.box), (2, 2))
        return f"{class_of[row.target]} " + " ".join(f"{share:.6f}" for share in (pairs / size).flat)

    for frame, rows in groupby(stills, lambda row: row.frame):
        _write_lines(root / YOLO_LABELS / f"{_still_name(frame)}.txt", map(line, rows))
    names = (f"  {number}: {json.dumps(name, ensure_ascii=False)}" for name, number in classes.items())
    _write_lines(root / YOLO_FILE, [f"train: {PICTURES}", f"val: {PICTURES}", "names:", *names])


def _write_coco(stills: Tracks, size: Size, root: Path) -> None:
    classes, class_of = _class_numbers(stills)
    ids = {name: number for number, name in enumerate(stills.names)}
    categories = ({"id": number + 1, "name": name, "supercategory": ""} for name, number in classes.items())
    images = (
        {"id": frame + 1, "file_name": f"{_still_name(frame)}.jpg", "width": size[0], "height": size[1]}
        for frame in np.unique(stills.frames).tolist()
    )
    annotations = (
        {
            "id": number,
            "image_id": row.frame + 1,
            "category_id": class_of[row.target] + 1,
            "bbox": [round(value, 2) for value in row.box],
            "area": row.mask.area if row.mask else round(row.box.w * row.box.h, 2),
            "iscrowd": 0,
            "segmentation": row.mask.as_coco() if row.mask else [],
            "attributes": {"track_id": ids[row.target]},
        }
        for number, row in enumerate(stills, 1)
    )
    (root / COCO_FILE).parent.mkdir(exist_ok=True)
    with (root / COCO_FILE).open("w", encoding="utf-8") as stream:
        stream.write('{"info": {"description": "model-labelled by pitviper"}, "licenses": []')
        for key, items in (("images", images), ("categories", categories), ("annotations", annotations)):
            stream.write(f',\n"{key}": [')
            stream.writelines((",\n" if place else "\n") + json.dumps(item) for place, item in enumerate(items))
            stream.write("]")
        stream.write("}\n")


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
