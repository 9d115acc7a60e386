"""How far a model's `lost` and `score` can be trusted, and the calibration that fits it.

    python benchmarks/trust.py SEQUENCES --model adtrack

The calibration's error is measured on each sequence with a curve fitted to the others.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitviper import Tracker
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.metrics import CORRECT_IOU, fit_logistic
from pitviper.evaluation.passes import Pass, one_pass, start_frames
from pitviper.geometry import Flags, Floats
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import read_manifest, write_manifest


class Frames(NamedTuple):
    sequence: Floats
    score: Floats
    lost: Flags
    overlap: Floats
    """NaN where the target is absent."""

    @staticmethod
    def of(passes: list[list[Pass]]) -> "Frames":
        rows = [
            (place, result.score, result.lost, overlap)
            for place, runs in enumerate(passes)
            for run in runs
            for result, overlap in zip(run.results, run.ious, strict=True)
        ]
        return Frames(*map(np.array, zip(*rows, strict=True)))

    @property
    def right(self) -> Flags:
        return self.overlap > CORRECT_IOU

    @property
    def wrong(self) -> Flags:
        """The box is on something else, and does not say so."""
        return (np.nan_to_num(self.overlap) < 0.1) & ~self.lost


def calibration_error(chances: Floats, right: Flags) -> float:
    """The mean gap between chance and share, over frames sorted into ten bins."""
    return np.abs(np.bincount((10 * chances).astype(int).clip(max=9), chances - right)).sum() / len(right)


def held_out_error(frames: Frames, scores: Floats) -> float:
    chances = np.zeros(len(scores))
    for left_out in (frames.sequence == place for place in np.unique(frames.sequence)):
        middle, slope = fit_logistic(scores[~left_out], frames.right[~left_out])
        chances[left_out] = 1 / (1 + np.exp(slope * (middle - scores[left_out])))
    return calibration_error(chances, frames.right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--model", default="adtrack")
    arguments, passes = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(locate(arguments.model), Path(scratch, "model"))
        write_manifest(read_manifest(folder).model_copy(update={"calibration": None}), folder)
        tracker = Tracker(folder)
    for sequence in open_benchmark(arguments.sequences).sequences:
        images = list(sequence.frames())
        passes.append([one_pass(tracker, images, sequence.boxes, start) for start in start_frames(sequence.boxes, 3)])
    every, first = Frames.of(passes), Frames.of([runs[:1] for runs in passes])
    for name, frames in (("one pass", first), ("3 starts", every)):
        absent, right = frames.lost[np.isnan(frames.overlap)].mean(), frames.lost[frames.right].mean()
        print(f"{name}: lost in {absent:.0%} of the frames without the target, and {right:.1%} of those tracked well")
    middle, slope = fit_logistic(every.score, every.right)
    print(f'"calibration": {{"middle": {middle:.3f}, "slope": {slope:.2f}}}')
    print(f"calibration error, held out: {held_out_error(every, every.score):.3f}")


if __name__ == "__main__":
    main()
