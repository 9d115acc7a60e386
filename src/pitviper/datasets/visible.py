"""Readers of the visible benchmarks. Each makes a sequence from one file that marks its layout."""

import re
from pathlib import Path

from pitviper.datasets.boxfiles import read_flags, read_truth
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError
from pitviper.tables import read_text

UAV123_PARTS = {
    "bird1": (775, 1573),
    "car1": (751, 1627),
    "car6": (487, 1807, 2953, 3925),
    "car8": (1357,),
    "car16": (415,),
    "group1": (1333, 2515, 3925),
    "group2": (907, 1771),
    "group3": (1567, 2827, 4369),
    "person2": (1189,),
    "person4": (1501,),
    "person5": (877,),
    "person7": (1249,),
    "person8": (1075,),
    "person12": (601,),
    "person14": (847, 1813),
    "person17": (1501,),
    "person19": (1243, 2791),
    "truck4": (577,),
    "uav1": (1555, 2473),
}
"""Folders that several sequences share: the numbers of the images at which parts 2, 3, ... start, at 30 fps."""
UAV123_FIRSTS = {
    f"{folder}_{part}": number - 1
    for folder, numbers in UAV123_PARTS.items()
    for part, number in enumerate((1, *numbers), 1)
}
OTB_PARTS = {"David": 299, "Diving": 0, "Football1": 0, "Freeman3": 0, "Freeman4": 0}
"""Sequences that use only some of their images, and how many they skip at the start."""


def uav123(file: Path) -> Sequence:
    """Also UAV20L, which has the same images, and the version with every third of them."""
    name, slow = file.stem, file.parent.name == "UAV123_10fps"
    folder = name.rpartition("_")[0] if name in UAV123_FIRSTS else name
    images = file.parents[2] / "data_seq" / ("UAV123_10fps" if slow else "UAV123") / folder
    first = UAV123_FIRSTS.get(name, 0) // (3 if slow else 1)
    return Sequence(name, file, read_truth(file), images, first=first, extent="part")


def dtb70(file: Path) -> Sequence:
    return Sequence(file.parent.name, file, read_truth(file), file.parent / "img")


def uavdt(file: Path) -> Sequence:
    """The images and the toolkit, which has the boxes, are two downloads."""
    name, toolkit = file.stem.removesuffix("_gt"), file.parents[1]
    places = [
        base / inner / name for base in (toolkit, toolkit.parent) for inner in ("", "UAV-benchmark-S", "data_seq")
    ]
    return Sequence(name, file, read_truth(file), next(filter(Path.is_dir, places), places[0]))


def otb(file: Path) -> Sequence | None:
    """Two targets in a folder are Jogging-1 and Jogging-2. Human4's first file is empty."""
    folder, targets = file.parent, [path for path in file.parent.glob("groundtruth_rect*.txt") if path.stat().st_size]
    if file not in targets:
        return None
    name = folder.name + (file.stem.removeprefix("groundtruth_rect").replace(".", "-") if len(targets) > 1 else "")
    first = OTB_PARTS.get(name)
    truth, images = read_truth(file), folder / "img"
    return Sequence(name, file, truth, images, first=first or 0, extent="whole" if first is None else "part")


def got10k(file: Path) -> Sequence:
    """The test split gives only the first box."""
    folder, truth = file.parent, read_truth(file)
    if len(truth) == 1:
        return Sequence(folder.name, file, truth, folder, extent="withheld")
    size = re.search(r"resolution: *\(([0-9]+), *([0-9]+)\)", read_text(folder / "meta_info.ini"))
    if not size:
        raise InputError(f"{folder / 'meta_info.ini'} has no line like resolution: (1920, 1080)")
    hidden = ~read_flags(folder / "cover.label", len(truth))
    return Sequence(folder.name, file, truth, folder, hidden=hidden, size=tuple(map(float, size.groups())))


def lasot(occlusions: Path) -> Sequence:
    folder, file = occlusions.parent, occlusions.with_name("groundtruth.txt")
    truth = read_truth(file)
    hidden = read_flags(occlusions, len(truth)) | read_flags(folder / "out_of_view.txt", len(truth))
    return Sequence(folder.name, file, truth, folder / "img", hidden=hidden)
