"""Success and time with each camera and with both: on real sequences, with a camera blinded, and on staged flights.

    python benchmarks/thermal.py SEQUENCES PAIRS

Needs the `train` extra. docs/performance.md gives the method.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import hardships

from pitviper import Frame, Tracker
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.passes import Pass, exit_shares, one_pass, start_frames
from pitviper.geometry import Floats
from pitviper.runtime.providers import describe_processor

HARD = ("gtot_quarreling", "vtuav_bus1")
OFFSETS = ((12, 0), (-12, 0), (0, 12), (0, -12))

Trial = tuple[str, str, list[Frame], Floats]
"""The table's row and column, frames, and their true boxes."""


def by_camera(frames: list[Frame]) -> dict[str, list[Frame]]:
    if frames[0].image is None:
        return {"thermal": frames}
    return {
        "visible": [replace(frame, thermal=None) for frame in frames],
        "thermal": [replace(frame, image=None) for frame in frames],
        "both": frames,
    }


def real_trials(root: Path) -> Iterator[Trial]:
    for sequence in open_benchmark(root).sequences:
        for cameras, frames in by_camera(list(sequence.frames())).items():
            yield cameras, sequence.name, frames, sequence.boxes


def blinded_trials(root: Path, offsets: tuple[tuple[int, int], ...] = OFFSETS) -> Iterator[Trial]:
    for sequence in (one for one in open_benchmark(root).sequences if one.name in HARD):
        frames = list(sequence.frames())
        yield "thermal", sequence.name, by_camera(frames)["thermal"], sequence.boxes
        for how in ("dark", "fog"):
            blinded = hardships.blinded_midway(frames, how)
            yield f"visible, {how}", sequence.name, by_camera(blinded)["visible"], sequence.boxes
            yield f"both, {how}", sequence.name, blinded, sequence.boxes
            for offset in offsets:
                yield f"both, {how}, 12 px off", sequence.name, hardships.shifted(blinded, *offset), sequence.boxes


def staged_trials(pairs: Path, count: int) -> Iterator[Trial]:
    for frames, truth in hardships.staged_flights(pairs, count):
        for cameras, seen in by_camera(frames).items():
            yield cameras, "staged", seen, truth


def measure(trackers: dict[str, Tracker], trials: Iterator[Trial], starts: int = 1) -> dict[str, dict[str, list[Pass]]]:
    table: dict[str, dict[str, list[Pass]]] = defaultdict(lambda: defaultdict(list))
    for row, column, frames, truth in trials:
        for name, tracker in trackers.items():
            passes = (one_pass(tracker, frames, truth, start) for start in start_frames(truth, starts))
            table[f"{name}{row}"][column].extend(passes)
    return table


def success(passes: list[Pass]) -> float:
    return fmean(one.accuracy.success for one in passes)


def report(table: dict[str, dict[str, list[Pass]]]) -> None:
    """Times and exits are over the columns that every row has."""
    columns = sorted({column for row in table.values() for column in row})
    common = [column for column in columns if all(column in row for row in table.values())]
    print(f"\n| | {' | '.join(columns)} | mean | ms a frame | exits |\n{'|---' * (len(columns) + 4)}|")
    for name, row in table.items():
        cells = " | ".join(f"{success(row[column]):.3f}" if column in row else "" for column in columns)
        passes = [one for column in common for one in row[column]]
        results = [result for one in passes for result in one.results]
        mean, seconds = fmean(success(row[column]) for column in common), sum(one.seconds for one in passes)
        print(f"| {name} | {cells} | {mean:.3f} | {1000 * seconds / len(results):.2f} | {exit_shares(results)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path, help="folders, each with groundtruth.txt, thermal.mp4 and visible.mp4")
    parser.add_argument("pairs", type=Path, help="still pairs: visible.mp4, thermal.mp4 and boxes.csv")
    parser.add_argument("--model", action="append", help="a name or folder; repeat for more (default: adtrack)")
    parser.add_argument("--full-depth", action="store_true", help="add each model with no early exit")
    parser.add_argument("--guide", action="store_true", help="add adtrack with the guide")
    parser.add_argument("--starts", type=int, default=1, help="start frames in each real sequence")
    parser.add_argument("--only", choices=("real", "blinded", "staged"), action="append")
    arguments = parser.parse_args()
    trackers = {f"{model}: ": Tracker(model) for model in arguments.model or ["adtrack"]}
    if arguments.full_depth:
        trackers |= {f"{model}, full depth: ": Tracker(model, tau=1) for model in arguments.model or ["adtrack"]}
    if arguments.guide:
        trackers["adtrack with the guide: "] = Tracker(guide=True)
    trials = {
        "real": (real_trials(arguments.sequences), arguments.starts),
        "blinded": (blinded_trials(arguments.sequences), 1),
        "staged": (staged_trials(arguments.pairs, 24), 1),
    }
    print(describe_processor())
    for name in arguments.only or trials:
        report(measure(trackers, *trials[name]))


if __name__ == "__main__":
    main()
