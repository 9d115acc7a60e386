"""The arithmetic of a frame against the core's int8 peak; and a 4K frame against a 720p one.

    python benchmarks/speed.py SEQUENCE --model adtrack

Needs the `train` extra.
"""

import argparse
import timeit
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from pitviper import Tracker
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.passes import one_pass
from pitviper.nets import weights
from pitviper.runtime.graphs import Graphs, locate
from pitviper.runtime.providers import describe_processor
from pitviper.training.agreement import flown, templates_of
from pitviper.training.batches import stacked

SIDE, FRAMES, ROUNDS = 1024, 60, 7


def quickest(call) -> float:
    return min(timeit.repeat(call, number=10, repeat=30)) / 10


def peak() -> float:
    """Multiply-adds a second in one large product of bytes."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> peak (uint8[256,{SIDE}] a) => (int32[256,{SIDE}] c)'
        "{ c = MatMulInteger(a, b) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((SIDE, SIDE), np.int8), "b"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, rows = onnxruntime.InferenceSession(model.SerializeToString(), options), np.ones((256, SIDE), np.uint8)
    return 256 * SIDE**2 / quickest(lambda: session.run(None, {"a": rows}))


@torch.no_grad()
def multiply_adds(call, *arguments) -> float:
    with FlopCounterMode(display=False) as counter:
        call(*arguments)
    return counter.get_total_flops() / 2


def arithmetic(model: str) -> None:
    network, graphs, most = weights.load_network(locate(model) / weights.FILE_NAME).eval(), Graphs(model, 1), peak()
    settings = network.settings
    whole = flown(settings)[0][0]
    known, trials = templates_of(graphs, whole), {"whole window, first stage": (whole, 1)}
    if settings.narrow_size:
        trials = {"narrow window": (whole.narrowed(settings.narrow_size), 1)} | trials
    if settings.stages > 1:
        trials["whole window, every stage"] = whole, settings.stages
    print(f"int8 peak: {most / 1e9:.0f} G multiply-adds a second\n")
    print(f"| {model} | M multiply-adds | ms | share of the peak |\n" + "|---" * 4 + "|")
    for name, (pair, stages) in trials.items():
        crops, boxes, search, *_ = stacked([pair])
        count = multiply_adds(network, crops, boxes, search, stages)
        count -= graphs.manifest.templates * multiply_adds(network.embed_template, crops[0, 0], boxes[0])
        seconds = quickest(lambda crop=pair.search, stages=stages: list(islice(graphs.exits(crop, known), stages)))
        print(f"| {name} | {count / 1e6:.0f} | {1000 * seconds:.2f} | {count / seconds / most:.0%} |")


def sizes(model: str, folder: Path) -> None:
    sequence, tracker = open_benchmark(folder).sequences[0], Tracker(model)
    pictures = [Image.fromarray(frame.image) for frame in islice(sequence.frames(), FRAMES)]
    trials = [
        (
            [np.asarray(one.resize(size)) for one in pictures],
            sequence.boxes[:FRAMES] * np.tile(size, 2) / np.tile(pictures[0].size, 2),
        )
        for size in ((1280, 720), (3840, 2160))
    ]
    rounds = [[one_pass(tracker, *trial).seconds / (len(pictures) - 1) for trial in trials] for _ in range(ROUNDS)]
    small, large = map(median, zip(*rounds, strict=True))
    print(f"\n720p: {1000 * small:.2f} ms a frame; 4K: {1000 * large:.2f} ms, {large / small:.2f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequence", type=Path)
    parser.add_argument("--model", default="adtrack")
    arguments = parser.parse_args()
    print(describe_processor())
    arithmetic(arguments.model)
    sizes(arguments.model, arguments.sequence)


if __name__ == "__main__":
    main()
