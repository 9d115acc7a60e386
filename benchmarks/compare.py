"""Accuracy and time of pitviper and its peers, in one run, on the same decoded frames, on one thread.

    python benchmarks/compare.py SEQUENCES --nanotrack SiamTrackers/NanoTrack/models --variants

Needs the `train` extra. docs/performance.md gives the method.
"""

import argparse
import shutil
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import pitviper
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation import longterm
from pitviper.evaluation.metrics import Accuracy, mean_accuracy
from pitviper.evaluation.passes import Pass, TrackerLike, exit_shares, one_pass, start_frames
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import read_manifest, write_manifest
from pitviper.runtime.providers import describe_processor


def variants(model: str, scratch: Path) -> dict[str, TrackerLike]:
    """The model held to each of its exits, if it has several; without its narrow window; and in float32."""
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
        trackers[f"{model}, whole window"] = pitviper.Tracker(whole)
    export.export_float(weights.load_network(folder / weights.FILE_NAME), scratch / "float32")
    write_manifest(manifest.model_copy(update={"precision": "float32", "checksums": {}}), scratch / "float32")
    trackers[f"{model}, float32"] = pitviper.Tracker(scratch / "float32")
    return trackers


def measure(trackers: dict[str, TrackerLike], root: Path, starts: int) -> dict[str, list[list[Pass]]]:
    """For each tracker and sequence, a pass from each start frame.

    The trackers take turns to go first, since each leaves the target's pixels in the cache for the next.
    """
    passes: dict[str, list[list[Pass]]] = {name: [] for name in trackers}
    order = deque(trackers)
    for sequence in open_benchmark(root).sequences:
        frames = [frame.image for frame in sequence.frames()]
        for found in passes.values():
            found.append([])
        for first in start_frames(sequence.boxes, starts):
            for name in order:
                passes[name][-1].append(one_pass(trackers[name], frames, sequence.boxes, first))
            order.rotate()
        scores = " ".join(f"{found[-1][0].accuracy.success:.3f}" for found in passes.values())
        print(f"{sequence.name:28} {scores}", file=sys.stderr)
    return passes


def f_score(runs: list[Pass]) -> float:
    """Long-term, at the best threshold."""
    claims = [
        longterm.Predictions(
            np.array([result.score for result in run.results]),
            np.nan_to_num(run.ious),
            int(np.isfinite(run.ious).sum()),
        )
        for run in runs
    ]
    levels = longterm.thresholds(claims)
    return longterm.f_score(*np.mean([longterm.precision_and_recall(one, levels) for one in claims], 0)).max()


class Row(NamedTuple):
    first: Accuracy
    success: float
    """Over all starts."""
    f_score: float
    milliseconds: float
    lost_off: float
    lost_on: float
    exits: str

    @staticmethod
    def of(sequences: list[list[Pass]]) -> "Row":
        every = [run for runs in sequences for run in runs]
        results = [result for run in every for result in run.results]
        lost = np.array([result.lost for result in results])
        overlaps = np.nan_to_num(np.concatenate([run.ious for run in every]))
        return Row(
            mean_accuracy(runs[0].accuracy for runs in sequences),
            mean_accuracy(mean_accuracy(run.accuracy for run in runs) for runs in sequences).success,
            f_score([runs[0] for runs in sequences]),
            1000 * sum(run.seconds for run in every) / len(results),
            *(lost[chosen].sum() / max(1, chosen.sum()) for chosen in (overlaps < 0.1, overlaps > 0.5)),
            exit_shares(results) if results[0].depth else "",
        )


def report(rows: dict[str, Row], starts: int) -> None:
    print(f"{describe_processor()}\n\n| tracker | precision | success | success, {starts} starts | F-score ", end="")
    print("| ms a frame | lost, off / on target | exits |\n" + "|---" * 8 + "|")
    for name, row in rows.items():
        scores = " | ".join(f"{one:.3f}" for one in (row.first.precision, row.first.success, row.success, row.f_score))
        print(f"| {name} | {scores} | {row.milliseconds:.2f} | {row.lost_off:.0%} / {row.lost_on:.1%} | {row.exits} |")


def plot(rows: dict[str, Row], starts: int, path: Path) -> None:
    """Without the variants."""
    figure = Figure((7, 4.2), 130, layout="constrained")
    passes = "one pass" if starts == 1 else f"{starts} starts"
    axes = figure.subplots(subplot_kw={"xscale": "log", "ylabel": f"success, {passes}"})
    for name, row in rows.items():
        if "," not in name:
            place = 1000 / row.milliseconds, row.success
            axes.plot(*place, "o", markersize=8, color="#0a9a62" if row.exits else "#6b7280")
            down = "v2" in name or name == "hift"
            axes.annotate(
                name, place, (0, -16 if down else 8), textcoords="offset points", horizontalalignment="center"
            )
    axes.set_xlabel("frames a second, one thread")
    axes.set_title(describe_processor(), fontsize="small")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:.0f}", minor_formatter="")
    axes.margins(0.12)
    axes.grid(alpha=0.25)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path, help="folders, each with groundtruth.txt and a video or frames")
    parser.add_argument("--model", action="append", help="a name or folder; repeat for more (default: adtrack)")
    parser.add_argument("--nanotrack", type=Path, help="the folder that holds nanotrackv2/ and nanotrackv3/")
    parser.add_argument("--no-opencv", action="store_true", help="leave out CSRT, KCF and NanoTrack v2")
    parser.add_argument(
        "--variants", action="store_true", help="add the first model's fixed depths, whole window and float32"
    )
    parser.add_argument("--starts", type=int, default=1, choices=range(1, 21), metavar="N", help="start frames")
    parser.add_argument("--plot", type=Path, help="a picture of success against speed")
    arguments = parser.parse_args()

    from peers import load_peers  # after pitviper, which turns ONNX Runtime's telemetry off

    trackers: dict[str, TrackerLike] = {}
    for model in arguments.model or ["adtrack"]:
        trackers[model] = pitviper.Tracker(model)
        if arguments.variants and len(trackers) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                trackers |= variants(model, Path(scratch))
    trackers |= load_peers(arguments.nanotrack, not arguments.no_opencv)
    rows = {name: Row.of(passes) for name, passes in measure(trackers, arguments.sequences, arguments.starts).items()}
    report(rows, arguments.starts)
    if arguments.plot:
        plot(rows, arguments.starts, arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except (pitviper.InputError, OSError) as error:
        sys.exit(str(error))
