"""Scores a trained model beside its starting model on held-out footage, and writes its model card."""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.datasets.sources import Source
from pitviper.errors import InputError, warn
from pitviper.evaluation.metrics import CORRECT_IOU, accuracy, fit_logistic, scored_iou
from pitviper.runtime.manifest import Calibration, read_manifest
from pitviper.tracking.session import Model, Tracker
from pitviper.training.agreement import Agreement
from pitviper.training.loop import Run

MOST_FRAMES = 2000
"""Each sequence is tracked for at most this many frames from its first box."""
LEAST_SEQUENCES, LEAST_FRAMES = 5, 100
"""A calibration needs this many sequences, with this many correct frames and as many incorrect ones."""


@dataclass
class Assessment:
    """Add sequences to track them with each of `models`. The last of those is the trained one."""

    models: list[Path]
    successes: dict[str, list[float]] = field(default_factory=dict)
    """Each model's success, by the name of the sequence."""
    _scores: list[float] = field(default_factory=list)
    _right: list[bool] = field(default_factory=list)

    def add(self, sequences: Iterable[Sequence]) -> None:
        loaded = [Model(one) for one in self.models]
        paired = all(read_manifest(one).paired_stages for one in self.models)
        for sequence in sequences:
            try:
                placed = sequence.placed()
                self._add(placed if paired or not sequence.source else placed.through("visible"), loaded)
            except InputError as error:
                warn(f"{error}; {sequence.name} is not scored")

    def _add(self, sequence: Sequence, models: list[Model]) -> None:
        labelled = sequence.frame_numbers[sequence.present]
        start, end = labelled[0], labelled[labelled < labelled[0] + MOST_FRAMES][-1] + 1
        trackers = [Tracker(model, alignment=sequence.alignment) for model in models]
        truth = np.full((end - start, 4), np.nan)
        truth[labelled[labelled < end] - start] = sequence.truth[sequence.present][labelled < end]
        with closing(sequence.frames(int(start))) as every:
            frames = islice(every, end - start)
            for first in islice(frames, 1):
                for tracker in trackers:
                    tracker.init(first, truth[0])
            rows = [
                [(*found.box, found.score) for found in (one.update(frame) for one in trackers)] for frame in frames
            ]
        if not rows:
            raise InputError(f"{sequence.file} has no second box within {MOST_FRAMES} frames")
        truth = truth[: len(rows) + 1]
        tracks, known = np.array(rows).swapaxes(0, 1), np.isfinite(truth[1:, 0])
        name = f"{sequence.name} ({len(self.successes) + 1})" if sequence.name in self.successes else sequence.name
        self.successes[name] = [accuracy(track[:, :4], truth[1:]).success for track in tracks]
        self._scores += tracks[-1, known, 4].tolist()
        self._right += (scored_iou(tracks[-1, known, :4], truth[1:][known]) > CORRECT_IOU).tolist()

    @property
    def means(self) -> list[float]:
        return [fmean(column) for column in zip(*self.successes.values(), strict=True)]

    def calibration(self) -> Calibration | None:
        """Fit the trained model's calibration of scores, if there is enough data."""
        scores, right = np.array(self._scores), np.array(self._right, bool)
        if len(self.successes) < LEAST_SEQUENCES or min(right.sum(), (~right).sum()) < LEAST_FRAMES:
            return None
        if used := read_manifest(self.models[-1]).calibration:
            scores = (used.middle - np.log(1 / scores.clip(1e-9, 1 - 1e-9) - 1) / used.slope).clip(0, 1)
        middle, slope = fit_logistic(scores, right)
        return Calibration(middle=round(middle, 3), slope=round(slope, 2)) if 0 <= middle <= 1 <= slope <= 100 else None


CARD_FILE = "card.md"
CAVEAT = "On a few videos, 0.02 is noise; and labels that a model made favour that model."


class Scores(NamedTuple):
    """Each list has the figure before training, if there was a starting model, and then the figure after."""

    measure: str
    means: list[float]
    rows: dict[str, list[float]]

    @property
    def moments(self) -> tuple[str, ...]:
        return ("before", "after")[-len(self.means) :]

    def __str__(self) -> str:
        means = (f"{mean:.3f} {moment}" for mean, moment in zip(self.means, self.moments, strict=True))
        return f"{self.measure}: {', '.join(means)}"


def model_card(
    run: Run, sources: list[Source], scores: Scores | None, graphs: str, found: Agreement, refitted: bool
) -> str:
    plan, recipe = run.plan, run.plan.recipe
    lines = [
        f"# Model card: {_code(run.checkpoint.resolve().parent.name)}\n",
        f"A network of the {run.network.settings.family} family, trained by pitviper {version('pitviper')} from "
        f"{_code(plan.start)}: {run.step} steps of {recipe.batch} pairs in {run.seconds / 60:.1f} minutes, by "
        f"{recipe.optimiser} at a peak rate of {recipe.learning_rate:g}, with seed {plan.seed}.\n",
        f"Its graphs are {graphs}. On staged pairs, {found}.\n",
        "The curve that makes `score` a probability was fitted to the footage scored below.\n"
        if refitted
        else "Too little was held out to calibrate `score`: it keeps its starting model's curve, if that had one.\n",
        "## Data\n",
        *(f"- {_code(str(source))}" for source in sources),
        "\nThe terms of this data, and those of the weights that it started from, may reach this model.\n",
        "## Scores\n",
    ]
    if scores:
        lines += [f"{str(scores)[0].upper()}{str(scores)[1:]}.\n", f"{CAVEAT}\n"]
    else:
        lines.append("Nothing could be scored.")
    if scores and scores.rows:
        header = ["sequence", *scores.moments]
        lines += [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
        lines += [f"| {_code(name)} | {' | '.join(f'{one:.3f}' for one in row)} |" for name, row in scores.rows.items()]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """Quote a user's name, so that it stays plain text in Markdown."""
    return "`" + re.sub(r"[`|\x00-\x1f\ud800-\udfff]", "_", text) + "`"
