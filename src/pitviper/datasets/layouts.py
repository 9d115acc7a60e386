"""The benchmarks that pitviper knows: how each is recognised, read, split and scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pitviper.datasets import paired, visible
from pitviper.datasets.sequences import Sequence


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A pattern that matches one file for each sequence."""
    read: Callable[[Path], Sequence | None]
    convention: str
    count: int
    """Of the sequences that papers score."""
    hint: str
    """A regular expression for the name of the benchmark's folder, in lower case."""
    attributes: str = ""
    """In the order of its files."""
    landmarks: str = ""
    """Where benchmarks share a layout, it takes the hint or a sequence with one of these names."""
    test_folders: tuple[str, ...] = ()
    """Where splits are folders: what the names of those for scoring hold, by preference."""


_UAV123 = Layout(
    "UAV123", "anno/UAV123/*.txt", visible.uav123, "otb", 123, "uav123", "SV ARC LR FM FOC POC OV BC IV VC CM SOB"
)
_RGBT234 = Layout(
    "RGBT234",
    "infrared.txt",
    paired.rgbt234,
    "rgbt234",
    234,
    "rgb.?t.?234",
    landmarks="afterrain aftertree baginhand elecbike2 kite4 maninred walking41",
)
_VTUAV = Layout("VTUAV", "rgb.txt", paired.vtuav, "vtuav", 176, "vtuav", test_folders=("test_st", "short", "test"))

LAYOUTS = (
    _UAV123,
    replace(_UAV123, name="UAV123@10fps", marker="anno/UAV123_10fps/*.txt", hint="10.?fps"),
    replace(_UAV123, name="UAV20L", marker="anno/UAV20L/*.txt", count=20, hint="uav20l"),
    Layout("UAVDT", "anno/*_gt.txt", visible.uavdt, "otb", 50, "uavdt", "BC CM OM SO IV OB SV LT LO"),
    Layout(
        "DTB70",
        "groundtruth_rect.txt",
        visible.dtb70,
        "otb",
        70,
        "(?<![a-z])dtb",
        "SV ARV OCC DEF FCM IPR OPR OV BC SOA MB",
        landmarks="Animal1 BMX2 ChasingDrones Gull1 ManRunning1 RcCar3 SUP2 Yacht2",
    ),
    Layout(
        "OTB",
        "groundtruth_rect*.txt",
        visible.otb,
        "otb",
        100,
        "(?<![a-z])otb",
        "IV OPR SV OCC DEF MB FM IPR OV BC LR",
        landmarks="BlurOwl CarDark David Dudek FaceOcc1 Lemming Liquor Tiger1",
    ),
    Layout(
        "GOT-10k", "GOT-10k_*/groundtruth.txt", visible.got10k, "got10k", 180, "got.?10k", test_folders=("val", "test")
    ),
    Layout(
        "LaSOT",
        "full_occlusion.txt",
        visible.lasot,
        "lasot",
        280,
        "lasot",
        "IV POC DEF MB CM ROT BC VC SV FOC FM OV LR ARC",
    ),
    Layout("GTOT", "groundTruth_v.txt", paired.gtot, "gtot", 50, "gtot"),
    Layout(
        "LasHeR",
        "init.txt",
        paired.one_truth,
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
        read=paired.one_truth,
        convention="rgbt210",
        count=210,
        hint="rgb.?t.?210",
    ),
    _VTUAV,
    replace(_VTUAV, name="VTUAV-LT", count=74, hint="test.?lt|long.?term", test_folders=("test_lt", "long", "test")),
)
