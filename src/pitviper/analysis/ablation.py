"""HiFT's ablations (supplement, Tables 1-3): the variants' settings, their scores, and which differences are noise."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError
from pitviper.evaluation.metrics import bootstrap_interval, mean_accuracy
from pitviper.evaluation.passes import one_pass, start_frames
from pitviper.geometry import Floats
from pitviper.nets.hift import HiFTSettings
from pitviper.tracking.session import Tracker

Printed = tuple[float, float] | None
"""Precision and success, as the supplement prints them."""


class Variant(NamedTuple):
    title: str
    changes: dict[str, Any]
    uav20l: Printed
    uav123_10fps: Printed

    def of(self, settings: HiFTSettings) -> HiFTSettings:
        return replace(settings, **self.changes)


VARIANTS = {
    "hift": Variant("HiFT: M3, M4, M5", {}, (0.763, 0.566), (0.754, 0.574)),
    "435": Variant("M4, M3, M5", {"order": (4, 3, 5)}, (0.692, 0.526), (0.759, 0.577)),
    "354": Variant("M3, M5, M4", {"order": (3, 5, 4)}, (0.642, 0.485), (0.743, 0.565)),
    "453": Variant("M4, M5, M3", {"order": (4, 5, 3)}, (0.650, 0.497), (0.709, 0.529)),
    "543": Variant("M5, M4, M3", {"order": (5, 4, 3)}, (0.648, 0.498), (0.719, 0.533)),
    "534": Variant("M5, M3, M4", {"order": (5, 3, 4)}, (0.633, 0.485), (0.734, 0.560)),
    "baseline": Variant("Baseline", {"transformer": "none"}, (0.611, 0.463), None),
    "ot": Variant("+OT", {"transformer": "original"}, (0.597, 0.446), None),
    "ft": Variant("+FT", {"transformer": "feature"}, (0.675, 0.496), None),
    "pe": Variant("+HFT+PE", {"decoder_position": True}, (0.629, 0.486), None),
    "rl": Variant("+HFT+RL", {"labels": "rectangle"}, (0.689, 0.523), None),
    "resnet": Variant("Baseline (ResNet)", {"transformer": "none", "backbone": "resnet"}, None, (0.722, 0.528)),
}


def chosen_variants(texts: Iterable[str]) -> list[str]:
    """Parse `--variant` options into names, once each. With none, all variants are chosen."""
    names = list(dict.fromkeys(name for text in texts for name in re.findall(r"[^\s,;+]+", text.lower())))
    if unknown := [name for name in names if name not in VARIANTS]:
        raise InputError(f"--variant must be from {', '.join(VARIANTS)}, not {', '.join(unknown)}")
    return names or list(VARIANTS)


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
    """The success on each sequence."""
    difference: float
    """The success minus the first variant's, which is averaged over its seeds."""
    interval: tuple[float, float]
    """The difference's 95% interval, by a bootstrap over sequences."""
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
        stretch = islice(sequence.frames(), first, first + limit)
        frames = [frame if frame.image is None else frame.image for frame in stretch]
        truth, scores = sequence.boxes[first : first + limit], []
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
    """Compare each trial with the reference, given (trials, sequences) scores."""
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
