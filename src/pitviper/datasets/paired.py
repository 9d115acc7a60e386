"""Readers of the RGB-T benchmarks. Each makes a sequence from one file that marks its layout."""

from pathlib import Path

from pitviper.datasets.boxfiles import from_corners, read_truth
from pitviper.datasets.sequences import Sequence

VTUAV_STRIDE = 10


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
