"""How fast one core stages training pairs from frames in place, and what memory that takes as the data grows.

    python benchmarks/loader.py VIDEOS

VIDEOS holds sequence folders. They are written out once as 720p JPEG frames, and linked to make ten times as many.
Linux only.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pitviper.datasets.sources import survey
from pitviper.nets.weights import NETWORKS
from pitviper.runtime.providers import describe_processor
from pitviper.training.batches import Batches
from pitviper.training.footage import Footage
from pitviper.training.recipe import DataSet, Plain, Recipe

SIZE, PAIRS, GIGABYTES = (1280, 720), 400, 0.05


def write_frames(videos: Path, root: Path) -> None:
    for sequence in survey([videos])[0].sequences:
        (folder := root / "1x" / sequence.name).mkdir(parents=True)
        for frame in sequence.frames():
            Image.fromarray(frame.image[..., ::-1]).resize(SIZE).save(folder / f"{frame.index}.jpg", quality=90)
        np.savetxt(folder / "groundtruth.txt", sequence.boxes * np.tile(np.divide(SIZE, frame.image.shape[1::-1]), 2))
        (root / "10x").mkdir(exist_ok=True)
        for copy in range(10):
            (root / "10x" / f"{sequence.name}-{copy}").symlink_to(folder)


def measure(folder: Path, network: str, gigabytes: float, warm: bool) -> tuple[float, float]:
    """Pairs a second, and the process's peak of megabytes."""
    cv2.setNumThreads(0)
    settings, plain = NETWORKS[network], Plain(sets={folder.name: DataSet()}) if "paper" in network else None
    batches = Batches(Footage(survey([folder]), settings.target_side, gigabytes), settings, Recipe(plain=plain), 0)
    for _ in range(1 + warm):
        began, pairs, step = time.perf_counter(), 0, 0
        while pairs < PAIRS:
            pairs, step = pairs + len(batches[step].box), step + 1
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage's would be the parent's
    return pairs / (time.perf_counter() - began), int(peak[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos", type=Path)
    print(f"{describe_processor()}\n\n| network | frames | pairs a second | peak MB |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        write_frames(parser.parse_args().videos, root := Path(scratch))
        trials = [("adtrack", "1x", 4, True), ("adtrack", "1x", GIGABYTES, False)]
        trials += [(network, "10x", GIGABYTES, False) for network in ("adtrack", "adtrack-paper", "hift-paper")]
        for network, name, gigabytes, warm in trials:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                rate, megabytes = fresh.submit(measure, root / name, network, gigabytes, warm).result()
            cached = "all" if warm else f"{gigabytes} GB"
            print(f"| `{network}` | {name}, {cached} cached | {rate:.0f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
