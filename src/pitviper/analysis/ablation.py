"""Scoring trained variants side by side, and telling their differences from noise."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from pitviper.analysis.variants import VARIANTS, Printed
from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.metrics import bootstrap_interval, mean_accuracy
from pitviper.evaluation.passes import one_pass, start_frames
from pitviper.geometry import Floats
from pitviper.tracking.session import Tracker

FORMAT = 1


class Trial(NamedTuple):
    variant: str
    seed: int


class Row(BaseModel):
    variant: str
    seed: int
    precision: float
    success: float
    milliseconds: float
    successes: list[float]
    """For each sequence."""
    difference: float
    """In success, from the first variant's mean over its seeds."""
    interval: tuple[float, float]
    """95%, by drawing sequences."""
    within_noise: bool
    """The interval holds 0, or the first variant's seeds lie as far apart."""


class Report(BaseModel):
    format: int = FORMAT
    steps: int
    batch: int
    starts: int
    sequences: list[str]
    rows: list[Row]


class Comparison:
    """Add sequences one by one; the rows cover those added so far. The first trial's variant is the reference."""

    def __init__(self, models: Mapping[Trial, Path], starts: int) -> None:
        self._trackers, self._starts = {trial: Tracker(folder) for trial, folder in models.items()}, starts
        self._scores: list[list[tuple[float, float, float, int]]] = []
        self.names: list[str] = []

    def add(self, sequence: Sequence, limit: int) -> None:
        """Track up to `limit` frames of a sequence from its first box, through the visible camera if it has one."""
        (first,) = start_frames(sequence.boxes, 1)
        stretch, truth = islice(sequence.frames(), first, first + limit), sequence.boxes[first : first + limit]
        frames, scores = [frame if frame.image is None else frame.image for frame in stretch], []
        for tracker in self._trackers.values():
            passes = [one_pass(tracker, frames, truth, start) for start in start_frames(truth, self._starts)]
            cost = sum(one.seconds for one in passes), sum(len(one.results) for one in passes)
            scores.append((*mean_accuracy(one.accuracy for one in passes), *cost))
        self._scores.append(scores)
        self.names.append(sequence.name)

    def rows(self) -> list[Row]:
        precisions, successes, seconds, frames = np.array(self._scores).T
        return judged(list(self._trackers), precisions, successes, 1000 * seconds.sum(1) / frames.sum(1))


def judged(trials: list[Trial], precisions: Floats, successes: Floats, milliseconds: Iterable[float]) -> list[Row]:
    """From (trials, sequences) scores."""
    repeats = successes[[trial.variant == trials[0].variant for trial in trials]]
    reference, spread = repeats.mean(0), np.ptp(repeats.mean(1))
    rows = []
    for trial, precision, success, time in zip(trials, precisions, successes, milliseconds, strict=True):
        difference, (low, high) = (success - reference).mean(), bootstrap_interval(success - reference)
        rows.append(
            Row(
                **trial._asdict(),
                precision=precision.mean(),
                success=success.mean(),
                milliseconds=time,
                successes=success.tolist(),
                difference=difference,
                interval=(low, high),
                within_noise=bool(low <= 0 <= high or abs(difference) <= spread),
            )
        )
    return rows


def table(report: Report) -> str:
    """Markdown, with the paper's precision and success on its own benchmarks."""
    lines = [
        f"{report.steps} steps of {report.batch} pairs; sequences: {len(report.sequences)}; starts: {report.starts}",
        "",
        "| variant | seed | precision | success | difference (95%) | within noise | ms | paper, UAV20L | 10fps |",
        "|---" * 9 + "|",
    ]
    for row in report.rows:
        variant = VARIANTS[row.variant]
        cells = (
            variant.title,
            str(row.seed),
            f"{row.precision:.3f}",
            f"{row.success:.3f}",
            f"{row.difference:+.3f} ({row.interval[0]:+.3f} to {row.interval[1]:+.3f})",
            "yes" if row.within_noise else "no",
            f"{row.milliseconds:.1f}",
            _printed(variant.uav20l),
            _printed(variant.uav123_10fps),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _printed(scores: Printed) -> str:
    return "" if scores is None else f"{scores[0]:.3f} / {scores[1]:.3f}"
