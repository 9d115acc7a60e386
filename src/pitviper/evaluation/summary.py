"""All that an evaluation found, as `scores.json` stores it."""

from importlib.metadata import version
from itertools import combinations

import numpy as np
from pydantic import BaseModel

from pitviper.datasets.benchmarks import Benchmark
from pitviper.errors import counted_as
from pitviper.evaluation.conventions import NORMALISED_LIMIT, NORMALISED_THRESHOLDS, Convention, pixel_thresholds
from pitviper.evaluation.metrics import IOU_THRESHOLDS, interval, resamples
from pitviper.evaluation.scoring import Scored, SequenceScores
from pitviper.geometry import Floats

FORMAT = 1
ENOUGH = 10
"""With fewer sequences, intervals are too narrow to tell a real difference by."""


class Measure(BaseModel):
    value: float
    interval: tuple[float, float]
    """The 95% bootstrap interval over sequences."""
    behind: tuple[float, float]
    """The same for how far the tracker lies behind the best one, with both on the same draws."""

    @property
    def tied_with_best(self) -> bool:
        return self.behind[0] <= 0


class TrackerScores(BaseModel):
    """One tracker on some sequences."""

    measures: dict[str, Measure]
    curves: dict[str, list[float]]
    fps: float | None


class Subset(BaseModel):
    sequences: list[str]
    trackers: dict[str, TrackerScores]


class SequenceResult(BaseModel):
    """One tracker on one sequence."""

    precision: float
    normalised_precision: float
    success: float
    fps: float | None
    slip_frame: int
    slip_frames: int
    """The longest stretch off the target: where it starts, and its length. See `scoring.Failure`."""


class TrackerResults(BaseModel):
    score_thresholds: list[float] | None
    """The thresholds of the long-term curves. None if the tracker gave no scores."""
    sequences: dict[str, SequenceResult]


class Lead(BaseModel):
    """How much more success one tracker has than another."""

    ahead: str
    behind: str
    value: float
    interval: tuple[float, float]
    """95%, with both on the same draws."""


class Summary(BaseModel):
    format: int = FORMAT
    pitviper: str
    benchmark: str
    convention: str
    rule: str
    labels: dict[str, str]
    """What the benchmark's papers call each measure."""
    thresholds: dict[str, list[float]]
    warnings: list[str]
    trackers: dict[str, TrackerResults]
    """The most successful first."""
    overall: Subset
    attributes: dict[str, Subset]
    leads: list[Lead] = []
    """One for every pair of trackers."""

    @property
    def enough(self) -> bool:
        return len(self.overall.sequences) >= ENOUGH

    @property
    def has_scores(self) -> bool:
        return any(entry.score_thresholds for entry in self.trackers.values())

    @property
    def title(self) -> str:
        return f"{self.benchmark}, {counted_as(len(self.overall.sequences), 'sequence')}"


def summarise(benchmark: Benchmark, scored: dict[str, Scored], convention: Convention, warnings: list[str]) -> Summary:
    sequences, names = benchmark.sequences, [one.name for one in benchmark.sequences]
    ranked = dict(sorted(scored.items(), key=lambda item: -_values(item[1].per_sequence, convention)["success"]))
    members = {
        name: [index for index, one in enumerate(sequences) if name in one.attributes] for name in benchmark.attributes
    }
    return Summary(
        pitviper=version("pitviper"),
        benchmark=benchmark.name,
        convention=convention.name,
        rule=convention.summary,
        labels=_labels(convention, any(one.thermal_truth is not None for one in sequences)),
        thresholds={
            "precision": pixel_thresholds(convention).tolist(),
            "normalised_precision": NORMALISED_THRESHOLDS.tolist(),
            "success": IOU_THRESHOLDS.tolist(),
        },
        warnings=warnings,
        trackers={name: _tracker_results(one, names, convention) for name, one in ranked.items()},
        overall=_subset(ranked, names, list(range(len(names))), convention),
        attributes={name: _subset(ranked, names, indices, convention) for name, indices in members.items()},
        leads=_leads(ranked, len(names), convention),
    )


def _draws(count: int) -> Floats:
    """(1 + DRAWS, count) weights: first every sequence once, then the bootstrap's draws."""
    return np.vstack([np.ones(count), resamples(count)])


def _leads(ranked: dict[str, Scored], count: int, rule: Convention) -> list[Lead]:
    draws = _draws(count)
    success = {name: one.per_sequence.measures(draws, rule)["success"] for name, one in ranked.items()}
    gaps = ((ahead, behind, success[ahead] - success[behind]) for ahead, behind in combinations(ranked, 2))
    return [Lead(ahead=ahead, behind=behind, value=gap[0], interval=interval(gap[1:])) for ahead, behind, gap in gaps]


def _labels(convention: Convention, two_truths: bool) -> dict[str, str]:
    maximum = convention.both_truths and two_truths
    return {
        "precision": f"{'MPR' if maximum else 'precision'}@{convention.pixels}",
        "normalised_precision": f"norm. precision@{NORMALISED_LIMIT}",
        "success": "AO" if convention.area == "exact" else "MSR" if maximum else "success",
        "success_50": "SR@0.5",
        "success_75": "SR@0.75",
        "long_term_precision": "LT precision",
        "long_term_recall": "LT recall",
        "f_score": "F-score",
    }


def _values(scores: SequenceScores, rule: Convention) -> dict[str, float]:
    return {name: float(row[0]) for name, row in scores.measures(np.ones((1, len(scores.frames))), rule).items()}


def _tracker_results(scored: Scored, names: list[str], rule: Convention) -> TrackerResults:
    results = {}
    for index, (name, (start, length)) in enumerate(zip(names, scored.failures, strict=True)):
        alone = scored.per_sequence.only([index])
        results[name] = SequenceResult(**_values(alone, rule), fps=alone.fps, slip_frame=start, slip_frames=length)
    return TrackerResults(score_thresholds=None if scored.levels is None else scored.levels.tolist(), sequences=results)


def _subset(scored: dict[str, Scored], names: list[str], members: list[int], rule: Convention) -> Subset:
    chosen = {name: one.per_sequence.only(members) for name, one in scored.items()}
    draws = _draws(len(members))
    measures = {name: scores.measures(draws, rule) for name, scores in chosen.items()}

    def measured(name: str, measure: str) -> Measure:
        own, best = measures[name][measure], max((one[measure] for one in measures.values()), key=lambda row: row[0])
        return Measure(value=own[0], interval=interval(own[1:]), behind=interval((best - own)[1:]))

    trackers = {
        name: TrackerScores(
            measures={measure: measured(name, measure) for measure in measures[name]},
            curves={kind: curve[0].tolist() for kind, curve in scores.curves(draws[:1], rule).items()},
            fps=scores.fps,
        )
        for name, scores in chosen.items()
    }
    return Subset(sequences=[names[index] for index in members], trackers=trackers)
