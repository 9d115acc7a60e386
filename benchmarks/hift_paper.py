"""Time of `hift-paper`'s network for one search crop, on one thread: eager PyTorch, and its exported graphs.

    python benchmarks/hift_paper.py FOOTAGE

FOOTAGE is training data, from which int8 takes its ranges. The weights are random: the time does not depend on them.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch

from pitviper import Box
from pitviper.datasets.sources import survey
from pitviper.nets.hift import HiFT
from pitviper.nets.pretrained import RELEASED
from pitviper.runtime.graphs import Graphs
from pitviper.runtime.providers import describe_processor
from pitviper.training.footage import Footage
from pitviper.training.packaging import package

ROUNDS = 30
TEMPLATE, SEARCH = (np.random.default_rng(0).integers(256, size=(1, n, n, 3), dtype=np.uint8) for n in (127, 287))


def eager(network: HiFT) -> Callable[[], object]:
    template = network.embed_template(torch.tensor(TEMPLATE), torch.zeros(1, 4))
    return lambda: network.predict(torch.tensor(SEARCH), template)


def exported(network: HiFT, footage: Footage | None) -> Callable[[], object]:
    with tempfile.TemporaryDirectory() as folder:
        package(network, Path(folder), {}, "int8" if footage else "float32", footage)
        graphs = Graphs(folder, 1)
    template = graphs.embed(TEMPLATE[0], Box(32, 32, 63, 63))
    return lambda: next(graphs.exits(SEARCH, template))


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("footage", type=Path)
    footage, network = Footage(survey([parser.parse_args().footage])), HiFT(RELEASED).eval()
    torch.set_num_threads(1)
    calls = {"ONNX Runtime, float32": exported(network, None), "ONNX Runtime, int8": exported(network, footage)}
    with torch.inference_mode():
        calls = {"eager PyTorch": eager(network)} | calls
        rounds = [[seconds(call) for call in calls.values()] for _ in range(ROUNDS)]
    print(f"{describe_processor()}\n\n| hift-paper | ms |\n|---|---|")
    for name, times in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {1000 * median(times):.1f} |")


if __name__ == "__main__":
    main()
