"""Lay out public stills, as they are downloaded, the way `pitviper train` reads them.

    python scripts/prepare_stills.py ccp clothing-co-parsing/ data/ccp

`ccp` needs SciPy. docs/adtrack.md names each set's source and terms.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from pitviper import read


def keep(image: Path, out: Path, kind: str, suffix: str) -> Path:
    """Copy an image, and return the path for its label."""
    for folder in ("images", kind):
        (out / folder).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(image, out / "images" / image.name)
    return out / kind / f"{image.stem}{suffix}"


def ccp(source: Path, out: Path) -> None:
    from scipy.io import loadmat

    for parts in (source / "annotations/pixel-level").glob("*.mat"):
        mask = Image.fromarray(loadmat(parts)["groundtruth"] > 0)
        mask.save(keep(source / "photos" / f"{parts.stem}.jpg", out, "masks", ".png"))


def keep_boxed(image: Path, out: Path, boxes: list[list[float]]) -> None:
    """Copy an image, and write its x, y, w, h boxes as YOLO rows."""
    with Image.open(image) as opened:
        width, height = opened.size
    rows = (f"0 {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}\n" for x, y, w, h in boxes)
    keep(image, out, "labels", ".txt").write_text("".join(rows))


def voc_boxes(annotation: Path) -> list[list[float]]:
    corners = [
        [float(thing.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
        for thing in ElementTree.parse(annotation).iter("object")
        if thing.findtext("name") != "DontCare"
    ]
    return [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in corners]


def hit_uav(source: Path, out: Path) -> None:
    for annotation in (source / "normal_xml/Annotations").glob("*.xml"):
        keep_boxed(source / "normal_xml/JPEGImages" / f"{annotation.stem}.jpg", out, voc_boxes(annotation))


def visdrone(source: Path, out: Path) -> None:
    for annotation in (source / "annotations").glob("*.txt"):
        rows = [[float(value) for value in line.split(",")[:8]] for line in annotation.read_text().split()]
        boxes = [box for *box, counted, _, truncation, occlusion in rows if counted and truncation + occlusion < 2]
        keep_boxed(source / "images" / f"{annotation.stem}.jpg", out, boxes)


def llvip(source: Path, out: Path) -> None:
    for image in (source / "visible/train").glob("*.jpg"):
        keep_boxed(image, out, voc_boxes(source / "Annotations" / f"{image.stem}.xml"))
        shutil.copyfile(source / "train/infa" / image.name, keep(image, out, "thermal", ".jpg"))


def roadscene(source: Path, out: Path) -> None:
    for heat in (source / "cropinfrared").glob("*.jpg"):
        shutil.copyfile(heat, keep(source / "crop_LR_visible" / heat.name, out, "thermal", ".jpg"))


def msrs(source: Path, out: Path) -> None:
    """From `visible.mp4` and `thermal.mp4`, with one still a frame, and `boxes.csv`: frame, class, x, y, w, h."""
    rows = np.loadtxt(source / "boxes.csv", delimiter=",", skiprows=1, ndmin=2)
    with tempfile.TemporaryDirectory() as scratch:
        for visible, thermal in zip(read(source / "visible.mp4"), read(source / "thermal.mp4"), strict=True):
            image = Path(scratch) / f"{visible.index}.png"
            Image.fromarray(visible.image[..., ::-1]).save(image, compress_level=1)
            keep_boxed(image, out, rows[rows[:, 0] == visible.index, 2:].tolist())
            Image.fromarray(thermal.image[..., 1]).save(keep(image, out, "thermal", ".png"))


def aerial_cars(source: Path, out: Path) -> None:
    for image in source.iterdir():
        # The harlem frames seem to be the ones under YouTube's standard licence.
        wanted = image.suffix.lower() in {".jpg", ".png"} and not image.name.startswith("harlem")
        if wanted and image.with_suffix(".txt").exists():
            shutil.copyfile(image.with_suffix(".txt"), keep(image, out, "labels", ".txt"))


def seadronessee(source: Path, out: Path) -> None:
    for image in (source / "val/images").glob("*.jpg"):
        shutil.copyfile(source / f"val/labels/{image.stem}.txt", keep(image, out, "labels", ".txt"))


if __name__ == "__main__":
    known = ccp, hit_uav, aerial_cars, visdrone, seadronessee, msrs, llvip, roadscene
    sets = {one.__name__.replace("_", "-"): one for one in known}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=sets)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    sets[arguments.set](arguments.source, arguments.out)
