"""Accuracy and time of pitviper and its peers, in one run, on the same decoded frames, on one thread.

    python benchmarks/compare.py SEQUENCES --nanotrack SiamTrackers/NanoTrack/models --variants

Needs the `train` extra. docs/performance.md gives the method.
"""

import argparse
import shutil
import sys
import tempfile
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import trust
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import pitviper
from pitviper.backends.sam.guide import Guide
from pitviper.backends.sam.segmenter import Segmenter
from pitviper.backends.sam.weights import find_weights
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.metrics import Accuracy, mean_accuracy
from pitviper.evaluation.passes import Pass, TrackerLike, exit_shares, one_pass, start_frames
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import read_manifest, write_manifest
from pitviper.runtime.providers import describe_processor


def variants(model: str, scratch: Path) -> dict[str, TrackerLike]:
    """The model held to each of its exits, if it has several; without its narrow search region; and in float32."""
    from pitviper.nets import export, weights

    folder, trackers = locate(model), dict[str, TrackerLike]()
    manifest = read_manifest(folder)
    for count, stage in enumerate(manifest.stages if len(manifest.stages) > 1 else (), 1):
        cut = shutil.copytree(folder, scratch / str(count))
        write_manifest(manifest.model_copy(update={"stages": manifest.stages[:count]}), cut)
        trackers[f"{model}, always depth {stage.depth}"] = pitviper.Tracker(cut, tau=1)
    if manifest.narrow:
        whole = shutil.copytree(folder, scratch / "whole")
        write_manifest(manifest.model_copy(update={"narrow": None}), whole)
        trackers[f"{model}, whole region"] = pitviper.Tracker(whole)
    export.export_float(weights.load_network(folder / weights.FILE_NAME), scratch / "float32")
    write_manifest(manifest.model_copy(update={"precision": "float32", "checksums": {}}), scratch / "float32")
    trackers[f"{model}, float32"] = pitviper.Tracker(scratch / "float32")
    return trackers


def measure(
    trackers: dict[str, TrackerLike], root: Path, starts: int, fps: float | None
) -> dict[str, list[list[Pass]]]:
    """For each tracker and sequence, a pass from each start frame.

    The trackers take turns to go first, since each leaves the target's pixels in the cache for the next.
    """
    passes: dict[str, list[list[Pass]]] = {name: [] for name in trackers}
    order = deque(trackers)
    for sequence in open_benchmark(root).sequences:
        frames = [replace(frame, time=frame.index / fps) if fps else frame for frame in sequence.frames()]
        for found in passes.values():
            found.append([])
        for first in start_frames(sequence.boxes, starts):
            for name in order:
                passes[name][-1].append(one_pass(trackers[name], frames, sequence.boxes, first))
            order.rotate()
        scores = " ".join(f"{found[-1][0].accuracy.success:.3f}" for found in passes.values())
        print(f"{sequence.name:28} {scores}", file=sys.stderr)
    return passes


class Row(NamedTuple):
    first: Accuracy
    success: float
    """Over all starts, as is all that follows."""
    milliseconds: float
    wrong: float
    """The share of frames that are off the target, or without it, and not flagged lost."""
    false_alarms: float
    """The share of frames on the target that are flagged lost."""
    calibration_error: float
    exits: str

    @staticmethod
    def of(sequences: list[list[Pass]]) -> "Row":
        every, frames = [run for runs in sequences for run in runs], trust.Frames.of(sequences)
        results = [result for run in every for result in run.results]
        return Row(
            mean_accuracy(runs[0].accuracy for runs in sequences),
            mean_accuracy(mean_accuracy(run.accuracy for run in runs) for runs in sequences).success,
            1000 * sum(run.seconds for run in every) / len(results),
            frames.wrong.mean(),
            frames.lost[frames.right].mean(),
            trust.calibration_error(frames.score, frames.right),
            exit_shares(results) if results[0].depth else "",
        )


def report(rows: dict[str, Row], starts: int) -> None:
    columns = ["tracker", f"success, {starts} starts", "success, one pass", "precision, one pass", "wrong"]
    columns += ["false alarms", "calibration error", "ms a frame", "exits"]
    print(f"{describe_processor()}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, row in rows.items():
        scores = " | ".join(f"{one:.3f}" for one in (row.success, row.first.success, row.first.precision))
        flags = f"{row.wrong:.1%} | {row.false_alarms:.1%} | {row.calibration_error:.3f}"
        print(f"| {name} | {scores} | {flags} | {row.milliseconds:.2f} | {row.exits} |")


def plot(points: dict[str, tuple[float, float]], title: str, path: Path) -> None:
    """`points` has each tracker's milliseconds and success."""
    figure = Figure((7, 4), 130, layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "ylabel": "success", "xlabel": "ms a frame, on one thread"})
    for name, place in points.items():
        ours = name.startswith(("adtrack", "hift"))
        axes.plot(*place, "o", markersize=8, color="#0a9a62" if ours else "#6b7280")
        offset = (0, -16) if "v2" in name or name == "hift" else (0, 8)
        axes.annotate(name, place, offset, textcoords="offset points", horizontalalignment="center")
    axes.set_title(title, fontsize="small")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:.0f}", minor_formatter="")
    axes.margins(0.22)
    axes.grid(alpha=0.25)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path, help="folders, each with groundtruth.txt and a video or frames")
    parser.add_argument("--model", action="append", help="a name or folder; repeat for more (default: adtrack)")
    parser.add_argument("--nanotrack", type=Path, help="the folder that holds nanotrackv2/ and nanotrackv3/")
    parser.add_argument("--no-opencv", action="store_true", help="leave out CSRT, KCF and NanoTrack v2")
    parser.add_argument(
        "--variants", action="store_true", help="add the first model's fixed depths, whole region and float32"
    )
    parser.add_argument("--guide", action="store_true", help="add the first model with the guide")
    parser.add_argument("--guide-float32", action="store_true", help="add it with the guide in float32")
    parser.add_argument("--fps", type=float, help="time all frames by this rate, and not by their own times")
    parser.add_argument("--starts", type=int, default=1, choices=range(1, 21), metavar="N", help="start frames")
    parser.add_argument("--plot", type=Path, help="a picture of success against speed")
    arguments = parser.parse_args()

    from peers import load_peers  # after pitviper, which turns ONNX Runtime's telemetry off

    trackers: dict[str, TrackerLike] = {}
    models = arguments.model or ["adtrack"]
    if arguments.guide:
        trackers[f"{models[0]} with the guide"] = pitviper.Tracker(models[0], guide=True)
    if arguments.guide_float32:
        trackers[f"{models[0]} with the guide, float32"] = tracker = pitviper.Tracker(models[0])
        session = tracker._session
        session._guide = Guide(Segmenter(find_weights(), int8=False), session._backend, every_frame=False)
    for model in models:
        trackers[model] = pitviper.Tracker(model)
        if arguments.variants and model == models[0]:
            with tempfile.TemporaryDirectory() as scratch:
                trackers |= variants(model, Path(scratch))
    trackers |= load_peers(arguments.nanotrack, not arguments.no_opencv)
    measured = measure(trackers, arguments.sequences, arguments.starts, arguments.fps)
    rows = {name: Row.of(passes) for name, passes in measured.items()}
    report(rows, arguments.starts)
    if arguments.plot:
        points = {name: (row.milliseconds, row.success) for name, row in rows.items() if "," not in name}
        plot(points, describe_processor(), arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except (pitviper.InputError, OSError) as error:
        sys.exit(str(error))
