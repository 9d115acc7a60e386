"""MOT text, CVAT's XML for video, YOLO's labels and COCO's JSON. None of them gets the box of a lost target."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from pitviper.geometry import Box, centre_and_size, clamped
from pitviper.homography import Size
from pitviper.labels.trackfile import Row


class Labels(NamedTuple):
    rows: list[Row]
    """By frame."""
    size: Size
    frames: int
    """In the video."""

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(row.target for row in self.rows))

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(map(class_of, self.targets)))

    def inside(self, row: Row) -> Box | None:
        """The part of a row's box that is in the picture. None if there is none, or the target is lost."""
        (left, top), (right, bottom) = (
            clamped(row.x, row.y, self.size),
            clamped(row.x + row.w, row.y + row.h, self.size),
        )
        return None if row.lost or min(right - left, bottom - top) <= 0 else Box(left, top, right - left, bottom - top)

    def stills(self, every: int) -> dict[int, list[tuple[Row, Box]]]:
        """The frames to train a detector on. One with a lost target may show it unlabelled, and is left out."""
        found: defaultdict[int, list[tuple[Row, Box]]] = defaultdict(list)
        doubtful = {row.frame for row in self.rows if row.lost}
        for row in self.rows:
            if (
                (row.frame - self.rows[0].frame) % every == 0
                and row.frame not in doubtful
                and (box := self.inside(row))
            ):
                found[row.frame].append((row, box))
        return found


def class_of(target: str) -> str:
    """car1 and car 2 are cars."""
    return re.sub(r"[\s_-]*[0-9]+$", "", target) or "object"


def still_name(frame: int) -> str:
    """As CVAT names a video's frames."""
    return f"frame_{frame:06}"


def write_mot(rows: list[Row], path: Path) -> None:
    """Frames, targets and pixels count from 1."""
    ids = {name: place for place, name in enumerate(dict.fromkeys(row.target for row in rows), 1)}

    def line(row: Row) -> str:
        box = f"{row.x + 1:.2f},{row.y + 1:.2f},{row.w:.2f},{row.h:.2f}"
        return f"{row.frame + 1},{ids[row.target]},{box},{row.score},-1,-1,-1"

    _write_lines(path, (line(row) for row in rows if not row.lost))


def write_cvat(labels: Labels, path: Path) -> None:
    """CVAT carries a box on until a frame says `outside`, so each stretch ends with one."""
    root = Element("annotations")
    _fill(root, {"version": "1.1"})
    task = SubElement(SubElement(root, "meta"), "task")
    _fill(task, {"size": labels.frames, "mode": "interpolation", "start_frame": 0, "stop_frame": labels.frames - 1})
    _fill(SubElement(task, "original_size"), {"width": labels.size[0], "height": labels.size[1]})
    listed = SubElement(task, "labels")
    for name in labels.classes:
        _fill(SubElement(listed, "label"), {"name": name})
    for place, target in enumerate(labels.targets):
        track, shown = Element("track", id=str(place), label=class_of(target), source="auto"), None
        rows = {row.frame: row for row in labels.rows if row.target == target}
        ends = {
            at + 1: row.model_copy(update={"frame": at + 1, "lost": True})
            for at, row in rows.items()
            if at + 1 not in rows
        }
        for row in (row for at, row in sorted((rows | ends).items()) if at < labels.frames):
            box = labels.inside(row)
            if drawn := box or shown:
                edges = {"xtl": drawn.x, "ytl": drawn.y, "xbr": drawn.x + drawn.w, "ybr": drawn.y + drawn.h}
                flags = {"frame": row.frame, "keyframe": 1, "outside": int(box is None), "occluded": 0}
                SubElement(track, "box", {name: str(round(value, 2)) for name, value in (flags | edges).items()})
            shown = box
        root.extend([track] * bool(len(track)))
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)


def _fill(parent: Element, texts: dict[str, object]) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def write_yolo(labels: Labels, every: int, folder: Path) -> None:
    """Ultralytics' layout. JSON is YAML too."""
    (folder / "labels/train").mkdir(parents=True, exist_ok=True)
    classes = labels.classes

    def line(row: Row, box: Box) -> str:
        shares = (value / whole for value, whole in zip(centre_and_size(box), labels.size * 2, strict=True))
        return f"{classes.index(class_of(row.target))} " + " ".join(f"{share:.6f}" for share in shares)

    for frame, boxes in labels.stills(every).items():
        _write_lines(folder / f"labels/train/{still_name(frame)}.txt", (line(*one) for one in boxes))
    names = (f"  {place}: {json.dumps(name, ensure_ascii=False)}" for place, name in enumerate(classes))
    _write_lines(folder / "data.yaml", ["train: images/train", "val: images/train", "names:", *names])


def write_coco(labels: Labels, every: int, folder: Path) -> None:
    stills, classes, targets, (width, height) = labels.stills(every), labels.classes, labels.targets, labels.size
    annotations = [
        {
            "id": place,
            "image_id": row.frame + 1,
            "category_id": classes.index(class_of(row.target)) + 1,
            "bbox": [round(value, 2) for value in box],
            "area": round(box.w * box.h, 2),
            "iscrowd": 0,
            "segmentation": [],
            "attributes": {"track_id": targets.index(row.target)},
        }
        for place, (row, box) in enumerate((one for boxes in stills.values() for one in boxes), 1)
    ]
    document = {
        "info": {"description": "model-labelled by pitviper"},
        "licenses": [],
        "images": [
            {"id": at + 1, "file_name": f"{still_name(at)}.jpg", "width": width, "height": height} for at in stills
        ],
        "categories": [{"id": place, "name": name, "supercategory": ""} for place, name in enumerate(classes, 1)],
        "annotations": annotations,
    }
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    _write_lines(folder / "annotations/instances_train.json", [json.dumps(document)])


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
