"""The user's own sequences: a box file beside a video or frames, in any letter case."""

import re
from pathlib import Path

import numpy as np

from pitviper.datasets.boxfiles import read_truth
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, listed, warn
from pitviper.geometry import Floats, has_size
from pitviper.media import images
from pitviper.tables import read_text

TEXTS = ".txt", ".csv", ".tsv"
VIDEOS = ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".ts", ".webm"
TRUTHS = "groundtruth", "groundtruth_rect", "visible", "init", "video", "rgb"
THERMAL_TRUTHS = "groundtruth_thermal", "thermal", "infrared", "ir"
VISIBLE = "video", "visible", "rgb", "color", "img", "images", "frames"
THERMAL = "thermal", "infrared", "ir"
TAGS = "attributes"


def find_own(root: Path) -> list[Sequence]:
    """The sequences in `root` itself and in its folders."""
    found = {folder: _in_folder(folder) for folder in (root, *(path for path in _listing(root) if path.is_dir()))}
    sequences = [sequence for ones in found.values() for sequence in ones]
    used = {root, *(path for one in sequences for path in (one.source, one.thermal))}
    skipped = [folder.name for folder, ones in found.items() if not ones and folder not in used and _is_filmed(folder)]
    if sequences and skipped:
        warn(f"folders of {root} without a groundtruth.txt are left out: {listed(skipped)}")
    return sequences


def holds_video(folder: Path) -> bool:
    return any(path.suffix.lower() in VIDEOS for path in _listing(folder))


def _is_filmed(folder: Path) -> bool:
    return holds_video(folder) or any(
        path.suffix.lower() in images.SUFFIXES or path.name.lower() in VISIBLE for path in _listing(folder)
    )


def _listing(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _in_folder(folder: Path) -> list[Sequence]:
    files = _listing(folder)
    texts = {path.stem.lower(): path for path in files if path.suffix.lower() in TEXTS}
    videos = [path for path in files if path.suffix.lower() in VIDEOS]
    stills = sum(path.suffix.lower() in images.SUFFIXES for path in files)
    tags, truth = texts.pop(TAGS, None), _first(texts, TRUTHS)
    if truth is None:
        if named := [video for video in videos if video.stem.lower() in texts]:
            return [_sequence(video.stem, texts[video.stem.lower()], video) for video in named]
        if len(texts) != 1 or not (len(videos) == 1 or stills) or {"readme", "notes", "license"} & texts.keys():
            return []
        (truth,) = texts.values()
    places = [path for path in files if path in videos or (not path.suffix and path.is_dir())]
    thermal = _only(truth, [path for path in places if path.stem.lower() in THERMAL])
    unnamed = [video for video in videos if video != thermal]
    visible = _only(truth, [path for path in places if path.stem.lower() in VISIBLE] or unnamed)
    if not visible and stills > bool(thermal):  # beside a thermal video, one picture is a preview
        visible = folder
    if not visible and not thermal:  # the truth alone is enough for scoring
        visible = folder / "video.mp4"
    return [_sequence(folder.resolve().name, truth, visible, thermal, _first(texts, THERMAL_TRUTHS), tags)]


def _first(texts: dict[str, Path], stems: tuple[str, ...]) -> Path | None:
    return next((texts[stem] for stem in stems if stem in texts), None)


def _only(truth: Path, found: list[Path]) -> Path | None:
    if len(found) > 1:
        raise InputError(
            f"{truth.parent} holds {found[0].name} and {found[1].name}: keep the one that {truth.name} is of"
        )
    return found[0] if found else None


def _sequence(
    name: str,
    truth: Path,
    visible: Path | None,
    thermal: Path | None = None,
    thermal_truth: Path | None = None,
    tags: Path | None = None,
) -> Sequence:
    words = re.split(r"[,;\t\r\n]", read_text(tags).lower()) if tags else []
    return Sequence(
        name,
        truth,
        _absent_as_nan(truth),
        visible,
        thermal,
        _absent_as_nan(thermal_truth) if thermal_truth else None,
        extent="exact",
        attributes=frozenset(filter(None, (word.strip(' "') for word in words))),
    )


def _absent_as_nan(path: Path) -> Floats:
    boxes = read_truth(path)
    return np.where(has_size(boxes)[:, None], boxes, np.nan)
