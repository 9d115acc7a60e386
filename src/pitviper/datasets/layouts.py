"""The benchmarks that pitviper knows: how each is recognised, read, split and scored.

Each reader makes a sequence from one file that marks its layout.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pitviper.datasets.boxfiles import from_corners, read_flags, read_truth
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
VTUAV_STRIDE = 10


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


def gtot(file: Path) -> Sequence:
    folder = file.parent
    visible, thermal = (from_corners(read_truth(folder / f"groundTruth_{camera}.txt")) for camera in "vi")
    return Sequence(folder.name, file, visible, folder / "v", folder / "i", thermal)


def one_truth(file: Path) -> Sequence:
    """RGBT210 and LasHeR."""
    return Sequence(file.parent.name, file, read_truth(file), file.parent / "visible", file.parent / "infrared")


def rgbt234(thermal_file: Path) -> Sequence:
    folder, file = thermal_file.parent, thermal_file.with_name("visible.txt")
    visible, thermal = read_truth(file), read_truth(thermal_file)
    return Sequence(folder.name, file, visible, folder / "visible", folder / "infrared", thermal)


def vtuav(file: Path) -> Sequence:
    folder = file.parent
    visible, thermal = read_truth(file), read_truth(folder / "ir.txt")
    return Sequence(folder.name, file, visible, folder / "rgb", folder / "ir", thermal, stride=VTUAV_STRIDE)


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A pattern that matches one file for each sequence."""
    read: Callable[[Path], Sequence | None]
    convention: str
    count: int
    """How many sequences papers score."""
    hint: str
    """A regular expression for the name of the benchmark's folder, in lower case."""
    attributes: str = ""
    """Their names, in the order of the flags in the attribute files."""
    landmarks: str = ""
    """Names of some sequences, which tell apart benchmarks that share a layout when the hint does not."""
    test_folders: tuple[str, ...] = ()
    """Words in the name of the test split's folder, most preferred first."""


_UAV123 = Layout("UAV123", "anno/UAV123/*.txt", uav123, "otb", 123, "uav123", "SV ARC LR FM FOC POC OV BC IV VC CM SOB")
_RGBT234 = Layout(
    "RGBT234",
    "infrared.txt",
    rgbt234,
    "rgbt234",
    234,
    "rgb.?t.?234",
    landmarks="afterrain aftertree baginhand elecbike2 kite4 maninred walking41",
)
_VTUAV = Layout("VTUAV", "rgb.txt", vtuav, "vtuav", 176, "vtuav", test_folders=("test_st", "short", "test"))

LAYOUTS = (
    _UAV123,
    replace(_UAV123, name="UAV123@10fps", marker="anno/UAV123_10fps/*.txt", hint="10.?fps"),
    replace(_UAV123, name="UAV20L", marker="anno/UAV20L/*.txt", count=20, hint="uav20l"),
    Layout("UAVDT", "anno/*_gt.txt", uavdt, "otb", 50, "uavdt", "BC CM OM SO IV OB SV LT LO"),
    Layout(
        "DTB70",
        "groundtruth_rect.txt",
        dtb70,
        "otb",
        70,
        "(?<![a-z])dtb",
        "SV ARV OCC DEF FCM IPR OPR OV BC SOA MB",
        landmarks="Animal1 BMX2 ChasingDrones Gull1 ManRunning1 RcCar3 SUP2 Yacht2",
    ),
    Layout(
        "OTB",
        "groundtruth_rect*.txt",
        otb,
        "otb",
        100,
        "(?<![a-z])otb",
        "IV OPR SV OCC DEF MB FM IPR OV BC LR",
        landmarks="BlurOwl CarDark David Dudek FaceOcc1 Lemming Liquor Tiger1",
    ),
    Layout("GOT-10k", "GOT-10k_*/groundtruth.txt", got10k, "got10k", 180, "got.?10k", test_folders=("val", "test")),
    Layout(
        "LaSOT",
        "full_occlusion.txt",
        lasot,
        "lasot",
        280,
        "lasot",
        "IV POC DEF MB CM ROT BC VC SV FOC FM OV LR ARC",
    ),
    Layout("GTOT", "groundTruth_v.txt", gtot, "gtot", 50, "gtot"),
    Layout(
        "LasHeR",
        "init.txt",
        one_truth,
        "lasher",
        245,
        "lasher",
        "NO PO TO HO MB LI HI AIV LR DEF BC SA CM TC FL OV FM SV ARC",
        landmarks="10runone 11leftboy blackboy bluebuscoming leftmirrorside whitefardown",
        test_folders=("test",),
    ),
    _RGBT234,
    replace(
        _RGBT234,
        name="RGBT210",
        marker="init.txt",
        read=one_truth,
        convention="rgbt210",
        count=210,
        hint="rgb.?t.?210",
    ),
    _VTUAV,
    replace(_VTUAV, name="VTUAV-LT", count=74, hint="test.?lt|long.?term", test_folders=("test_lt", "long", "test")),
)
