"""The layer analysis of ADTrack's paper, on labelled sequences."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel

from pitviper.analysis.probe import Probe
from pitviper.analysis.similarity import MEASURES
from pitviper.backends.siamese import SiameseBackend
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError
from pitviper.evaluation.metrics import mean_accuracy
from pitviper.evaluation.passes import Pass, one_pass, start_frames
from pitviper.geometry import Floats, Pixels
from pitviper.nets import weights
from pitviper.nets.adtrack.network import ADTrack
from pitviper.runtime.graphs import locate
from pitviper.tracking.session import Model, Tracker

FORMAT = 1


class Layer(BaseModel):
    """A layer's score map against the last one's, and tracking without that layer."""

    layer: int
    ssim: float
    peak_alignment: float
    cosine: float
    precision_without: float
    success_without: float


class Sweep(BaseModel):
    tau: float
    precision: float
    success: float
    milliseconds: float
    exits: dict[int, float]
    """The share of frames that stopped at each depth."""


class Report(BaseModel):
    format: int = FORMAT
    model: str
    sequences: list[str]
    frames: int
    precision: float
    success: float
    """These two are of the whole network, in float32."""
    layers: list[Layer]
    default_tau: float
    sweep: list[Sweep]


class Strip(NamedTuple):
    name: str
    crop: Pixels
    maps: list[Floats]


@dataclass
class _Trial:
    tracker: Tracker
    passes: list[Pass]


def _tracker(probe: Probe) -> Tracker:
    return Tracker(Model(SiameseBackend(probe)))


class Analysis:
    """Add sequences one by one; the report covers those added so far."""

    def __init__(self, model: str, taus: Iterable[float]) -> None:
        torch.set_num_threads(1)  # idle threads would spin while the sweep is timed
        network, shared = weights.load_network(locate(model) / weights.FILE_NAME), Model(model)
        if not isinstance(network, ADTrack):
            raise InputError(f"{model} has no early exits: only an ADTrack model has layers to analyse")
        self._model, self._probe = model, Probe(model, network)
        self._whole = _Trial(_tracker(self._probe), [])
        layers = range(1, len(network.blocks) + 1)
        self._without = [_Trial(_tracker(Probe(model, network, layer)), []) for layer in layers]
        self._tau = self._probe.manifest.exit.tau
        self._sweep = {tau: _Trial(Tracker(shared, tau=tau), []) for tau in sorted({*taus, self._tau})}
        self._names: list[str] = []
        self._likeness: list[Floats] = []  # for each sequence, (layers, measures)
        self.strips: list[Strip] = []
        """For each sequence, the frame whose first and last maps differ most."""

    def add(self, sequence: Sequence, limit: int) -> None:
        """Track up to `limit` frames of a sequence, from its first box."""
        sequence = sequence.through("visible") if sequence.alignment else sequence  # the trackers share one view
        (start,) = start_frames(sequence.boxes, 1)
        frames, truth = list(islice(sequence.frames(), start, start + limit)), sequence.boxes[start : start + limit]
        trials = self._whole, *self._without, *self._sweep.values()
        self._probe.seen.clear()
        passes = [one_pass(trial.tracker, frames, truth) for trial in trials]
        seen = self._probe.seen
        likeness = np.array([[[one(own, maps[-1]) for one in MEASURES.values()] for own in maps] for _, maps in seen])
        for trial, done in zip(trials, passes, strict=True):
            trial.passes.append(done)
        self._likeness.append(likeness.mean(0))
        self.strips.append(Strip(sequence.name, *seen[int(likeness[:, 0, 0].argmin())]))
        self._names.append(sequence.name)

    def report(self) -> Report:
        """Sequences weigh alike, but for times and exits, where frames do."""
        layers = []
        for number, (means, trial) in enumerate(zip(np.mean(self._likeness, 0), self._without, strict=True), 1):
            precision, success = mean_accuracy(one.accuracy for one in trial.passes)
            measures = dict(zip(MEASURES, means.tolist(), strict=True))
            layers.append(Layer(layer=number, precision_without=precision, success_without=success, **measures))
        return Report(
            model=self._model,
            sequences=self._names,
            frames=sum(len(one.results) + 1 for one in self._whole.passes),
            layers=layers,
            default_tau=self._tau,
            sweep=[self._swept(tau, trial.passes) for tau, trial in self._sweep.items()],
            **mean_accuracy(one.accuracy for one in self._whole.passes)._asdict(),
        )

    def _swept(self, tau: float, passes: list[Pass]) -> Sweep:
        depths = Counter(result.depth for one in passes for result in one.results)
        return Sweep(
            tau=tau,
            milliseconds=1000 * sum(one.seconds for one in passes) / depths.total(),
            exits={stage.depth: depths[stage.depth] / depths.total() for stage in self._probe.manifest.stages},
            **mean_accuracy(one.accuracy for one in passes)._asdict(),
        )
