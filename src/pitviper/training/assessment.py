"""A trained model beside the one that it started from, on footage that was held out."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, warn
from pitviper.evaluation.metrics import CORRECT_IOU, accuracy, fit_logistic, scored_iou
from pitviper.runtime.manifest import Calibration, read_manifest
from pitviper.tracking.session import Model, Tracker

MOST_FRAMES = 2000
"""Of each sequence, from its first box."""
LEAST_SEQUENCES, LEAST_FRAMES = 5, 100
"""To fit a calibration: so many sequences, and so many frames both right and wrong."""


@dataclass
class Assessment:
    """`models` ends with the trained one."""

    models: list[Path]
    successes: dict[str, list[float]] = field(default_factory=dict)
    """For each sequence, each model's."""
    _scores: list[float] = field(default_factory=list)
    _right: list[bool] = field(default_factory=list)

    def add(self, sequences: Iterable[Sequence]) -> None:
        loaded, paired = (
            [Model(one) for one in self.models],
            all(read_manifest(one).paired_stages for one in self.models),
        )
        for sequence in sequences:
            try:
                self._add(
                    sequence.placed() if paired or not sequence.source else sequence.placed().through("visible"), loaded
                )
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
        """For the trained model, if there is enough to fit one to."""
        scores, right = np.array(self._scores), np.array(self._right, bool)
        if len(self.successes) < LEAST_SEQUENCES or min(right.sum(), (~right).sum()) < LEAST_FRAMES:
            return None
        if used := read_manifest(self.models[-1]).calibration:
            scores = (used.middle - np.log(1 / scores.clip(1e-9, 1 - 1e-9) - 1) / used.slope).clip(0, 1)
        middle, slope = fit_logistic(scores, right)
        return Calibration(middle=round(middle, 3), slope=round(slope, 2)) if 0 <= middle <= 1 <= slope <= 100 else None
