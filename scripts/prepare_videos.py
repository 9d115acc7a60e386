"""Lay out public videos, as they are downloaded, the way `pitviper train` reads them.

    python scripts/prepare_videos.py mot sequences/ data/mot

docs/adtrack.md names each set's source and terms.
"""

import argparse
import configparser
from pathlib import Path

import numpy as np
from PIL import Image

from pitviper import Box, Result
from pitviper.geometry import Floats
from pitviper.labels.trackfile import write_track_file
from pitviper.media.images import list_images

FPS, WIDTH = 10, 1280
LEAST_SEEN, LEAST_BOXES = 0.65, 8


def seen_shares(rows: Floats) -> Floats:
    """Of each person in one frame. Where the labels do not say, one whose feet are lower stands in front."""
    if rows.shape[1] == 9:
        return rows[:, 8] * (rows[:, 6] == 1) * (rows[:, 7] == 1)
    low, high = rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]
    shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(2)
    return rows[:, 6] * (1 - (shared * (high[:, 1] > high[:, 1:])).sum(1) / rows[:, 4:6].prod(1))


def mot(source: Path, out: Path) -> None:
    """People who are whole in the picture, and mostly in view."""
    for folder in source.iterdir():
        (about := configparser.ConfigParser()).read(folder / "seqinfo.ini")
        table, kept = np.loadtxt(folder / "gt/gt.txt", delimiter=","), []
        (frames := out / folder.name / "frames").mkdir(parents=True)
        every = max(1, round(about.getint("Sequence", "frameRate") / FPS))
        for index, path in enumerate(list_images(folder / "img1")[::every]):
            image, rows = Image.open(path), table[table[:, 0] == int(path.stem)]
            whole = (rows[:, 2:4] > 0).all(1) & (rows[:, 2:4] + rows[:, 4:6] < image.size).all(1)
            rows, width = rows[whole & (seen_shares(rows) >= LEAST_SEEN)], image.width
            image.thumbnail((WIDTH, WIDTH))
            image.save(frames / f"{index}.jpg", quality=92)
            kept += [(index, f"{row[1]:.0f}", Box(*(row[2:6] - (1, 1, 0, 0)) * image.width / width)) for row in rows]
        names = [name for _, name, _ in kept]
        long = [
            (index, name, Result(box=box, score=1, lost=False, depth=0))
            for index, name, box in kept
            if names.count(name) >= LEAST_BOXES
        ]
        write_track_file(frames.with_name("groundtruth.csv"), "csv", long)


def visal(source: Path, out: Path) -> None:
    """Only the frames that have a mask. Two videos show two horses in one mask, and are left out."""
    marked = {path.stem: path for path in list_images(source / "GroundTruth")}
    for folder in (path for path in (source / "ViSal").iterdir() if not path.name.startswith("horse")):
        (own := out / folder.name).mkdir(parents=True)
        masks, boxes = [], []
        for index, path in enumerate(path for path in list_images(folder) if path.stem in marked):
            image = Image.open(path).convert("RGB")
            image.save(own / f"{index}.jpg", quality=95)
            mask = Image.open(marked[path.stem]).convert("L").resize(image.size).point(lambda level: level > 127)
            left, top, right, bottom = mask.getbbox()
            masks.append(np.asarray(mask))
            boxes.append((left, top, right - left, bottom - top))
        np.savez_compressed(own / "masks.npz", masks=masks)
        np.savetxt(own / "groundtruth.txt", boxes, "%d", ",")


if __name__ == "__main__":
    sets = {"mot": mot, "visal": visal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=sets)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    sets[arguments.set](arguments.source, arguments.out)
