"""Training sets of labelled videos.

ImageNet VID (Russakovsky et al., IJCV 2015) has a JPEG for each frame, and an XML file with its tracked objects.
YouTube-BoundingBoxes (Real et al., CVPR 2017) has a CSV file with a box a second, and videos named by their ids.
"""

import csv
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pitviper.datasets.boxfiles import from_corners
from pitviper.datasets.own import VIDEOS
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, Problems
from pitviper.geometry import Floats
from pitviper.media.frame import size_of

VID = "ImageNet VID"
YOUTUBE_BB = "YouTube-BB"
YOUTUBE_BB_FILE = "yt_bb_detection_train.csv"


def find_vid(root: Path, problems: Problems) -> list[Sequence]:
    """One sequence for each object of the training split."""
    sequences: list[Sequence] = []
    for labels in sorted([*root.glob("Annotations/VID/train"), *root.glob("*/Annotations/VID/train")]):
        for snippet in sorted(labels.glob("*/*/")):
            with problems.noted():
                sequences += _read_snippet(snippet, labels.parents[2] / "Data/VID/train" / snippet.relative_to(labels))
    return sequences


def _read_snippet(snippet: Path, images: Path) -> list[Sequence]:
    tracks: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for file in snippet.glob("[0-9]*.xml"):
        try:
            for thing in ElementTree.parse(file).iter("object"):
                corners = [float(thing.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
                tracks[thing.findtext("trackid", "")][int(file.stem)] = corners
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"{file} is not an annotation of {VID}: {error}") from error
    sequences = []
    for track, boxes in sorted(tracks.items()):
        first = min(boxes)
        truth = from_corners(np.array([boxes.get(frame, [np.nan] * 4) for frame in range(first, max(boxes) + 1)]))
        sequences.append(Sequence(f"{snippet.name}-{track}", snippet, truth, images, first=first, extent="some"))
    return sequences


@dataclass(frozen=True, eq=False)
class Segment(Sequence):
    """Its truth is in shares of the picture, with a row for each of `times`."""

    times: Floats = field(kw_only=True)

    def placed(self) -> Sequence:
        with self.open() as reader:
            opening = next(reader, None)
            if opening is None or opening.image is None:
                raise InputError(f"{self.source} holds no frames")
            # Times are whole milliseconds, so a frame's own may be a little earlier.
            frames = np.array([reader.index_at(time - 0.5 / reader.fps) for time in self.times.tolist()])
        truth = np.full((np.ptp(frames) + 1, 4), np.nan)
        truth[frames - frames.min()] = self.truth * np.tile(size_of(opening.image), 2)
        return Sequence(self.name, self.file, truth, self.source, first=int(frames.min()), extent="some")


def find_youtube_bb(root: Path, problems: Problems) -> list[Sequence]:
    """One sequence for each object whose video is there: many are no longer online."""
    if not (file := root / YOUTUBE_BB_FILE).is_file():
        return []
    videos = {path.stem: path for glob in ("*", "*/*") for path in root.glob(glob) if path.suffix.lower() in VIDEOS}
    tracks = defaultdict(list)
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        for line, cells in enumerate(csv.reader(stream), 1):
            if not cells or cells[0] not in videos:
                continue
            try:
                video, milliseconds, kind, _, thing, presence, *edges = cells
                time, left, right, top, bottom = map(float, (milliseconds, *edges))
            except ValueError:
                problems.add(f"{file}, line {line}: expected the ten cells of {YOUTUBE_BB}'s detection file")
                continue
            if presence == "present" and right > left and bottom > top:
                tracks[video, kind, thing].append((time / 1000, left, top, right - left, bottom - top))
    if not tracks:
        raise InputError(f"{root} has no video that {YOUTUBE_BB_FILE} labels: save each whole, as its id and .mp4")
    tables = {key: np.array(sorted(rows)) for key, rows in tracks.items()}
    return [Segment("-".join(key), file, rows[:, 1:], videos[key[0]], times=rows[:, 0]) for key, rows in tables.items()]
