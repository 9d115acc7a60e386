"""How near `pitviper align` comes, on single real pairs whose thermal picture is shifted, scaled and turned.

    python benchmarks/alignment.py VISIBLE THERMAL

Needs the `train` extra. docs/performance.md gives the method.
"""

import argparse
from itertools import islice

import cv2
import hardships
import numpy as np

from pitviper import Frame, homography, read
from pitviper.aligning import Estimate, estimate, grey
from pitviper.geometry import Floats
from pitviper.media.alignment import as_alignment
from pitviper.media.frame import size_of

NEAR = 3


def trial(frame: Frame) -> tuple[Estimate, Floats]:
    """The estimate for a pair whose thermal picture was moved, and the matrix that moves it back."""
    rng, middle = np.random.default_rng(frame.index), np.divide(size_of(frame.image), 2)
    zoom, turn, place = rng.uniform(0.85, 1.25), np.radians(rng.uniform(-6, 6)), middle + rng.uniform(-30, 30, 2)
    moved = homography.similarity(zoom, turn, *place) @ homography.similarity(1, 0, *-middle)
    thermal = hardships.warped(frame.thermal, moved, border=cv2.BORDER_CONSTANT)
    return estimate([(grey(frame.image, False), grey(thermal, True))]), np.linalg.inv(moved)


def distance(first: Floats, second: Floats, size: homography.Size) -> float:
    """The mean over the thermal picture, in visible pixels."""
    grid = np.mgrid[0.05:1:0.1, 0.05:1:0.1].reshape(2, -1).T * size
    return float(np.hypot(*(homography.project(first, grid) - homography.project(second, grid)).T).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs=2, help="visible and thermal: videos or folders of aligned stills")
    parser.add_argument("--every", type=int, default=1, help="take every Nth pair")
    parser.add_argument("--rig", help="an alignment of the same cameras from other pairs: also measure against that")
    arguments = parser.parse_args()
    truths = {"the pairs as given": np.eye(3)}
    if arguments.rig:
        truths["the rig's alignment"] = as_alignment(arguments.rig).matrix
    outcomes: dict[str, list[tuple[bool, bool]]] = {name: [] for name in truths}
    for frame in islice(read(arguments.sources[0], thermal=arguments.sources[1]), 0, None, arguments.every):
        found, back = trial(frame)
        errors = {name: distance(found.matrix, own @ back, size_of(frame.thermal)) for name, own in truths.items()}
        shown = " ".join(f"{error:6.1f} px" for error in errors.values())
        print(f"{shown}  {found.inliers:3}/{found.blocks} agree, instability {found.instability:.4f}", flush=True)
        for name, error in errors.items():
            outcomes[name].append((error <= NEAR, found.problem is None))
    for name, seen in outcomes.items():
        for near in (True, False):
            counts = f"{seen.count((near, True))} sure, {seen.count((near, False))} unsure"
            print(f"{'within' if near else 'beyond'} {NEAR} px of {name}: {counts}")


if __name__ == "__main__":
    main()
