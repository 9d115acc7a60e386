"""Labelled sequences: a folder with `groundtruth.txt`, beside its footage.

The footage is a `video.*` file or the frames as images; or `visible` and `thermal`, each a video or a folder.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pitviper.errors import InputError
from pitviper.geometry import Floats, Pixels
from pitviper.media.frame import Frame
from pitviper.media.reader import read
from pitviper.tables import read_table

TRUTH = "groundtruth.txt"
SUFFIXES = ("", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".ts", ".webm")


@dataclass(frozen=True, eq=False)
class Sequence:
    folder: Path
    source: Path | None
    thermal: Path | None
    boxes: Floats
    """(N, 4) x, y, w, h, one row a frame. NaN where the target is absent."""

    @property
    def name(self) -> str:
        return self.folder.name

    def frames(self) -> Iterator[Frame]:
        """The frames, which must be as many as the boxes: one row astray would shift every later label."""
        count = 0
        for count, frame in enumerate(read(self.source, thermal=self.thermal), 1):
            if count <= len(self.boxes):
                yield frame
        if count != len(self.boxes):
            raise InputError(
                f"{self.folder / TRUTH} has {len(self.boxes)} rows for {count} frames: "
                "write NaN,NaN,NaN,NaN for a frame without a box"
            )

    def masks(self) -> Pixels | None:
        """(N, H, W) object masks at any scale, if the folder has `masks.npz` with an array `masks`."""
        path = self.folder / "masks.npz"
        if not path.exists():
            return None
        try:
            masks = np.asarray(np.load(path)["masks"] > 0, np.uint8)
        except (OSError, EOFError, LookupError, ValueError, BadZipFile) as error:
            raise InputError(f"{path} must be a NumPy archive with an array called masks") from error
        if masks.ndim != 3 or len(masks) != len(self.boxes):
            raise InputError(f"{path} must hold {len(self.boxes)} masks, one a frame, not an array of {masks.shape}")
        return masks


def find_sequences(root: Path) -> list[Sequence]:
    """The sequence in `root`, or those in its folders, by name."""
    found = []
    for truth in sorted(path for path in (*root.glob("*"), *root.glob("*/*")) if path.name.lower() == TRUTH):
        boxes = read_table(truth, 4)
        boxes[~(np.isfinite(boxes).all(1) & (boxes[:, 2:] > 0).all(1))] = np.nan
        visible, thermal = _footage(truth.parent, "video", "visible"), _footage(truth.parent, "thermal")
        found.append(Sequence(truth.parent, visible if visible or thermal else truth.parent, thermal, boxes))
    return found


def _footage(folder: Path, *stems: str) -> Path | None:
    found = [path for path in folder.iterdir() if path.stem.lower() in stems and path.suffix.lower() in SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} videos: keep the one that {TRUTH} describes")
    return found[0] if found else None


def require_sequences(folder: Path) -> list[Sequence]:
    if not (sequences := find_sequences(folder)):
        raise InputError(f"{folder} holds no sequences: expected folders with {TRUTH} and a video or frames")
    return sequences
