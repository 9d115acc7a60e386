"""The layer analysis of ADTrack's paper: how soon the score map settles, and what each layer and exit is worth.

The file holds the supplement's three measures between (H, W) score maps (6.1-6.3), a probe that reads or skips any
layer, the analysis itself, and its tables and plots.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import BaseModel
from torch import Tensor

from pitviper.backends.siamese import SiameseBackend
from pitviper.backends.siamese.decoding import peak
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError
from pitviper.evaluation.metrics import mean_accuracy
from pitviper.evaluation.passes import Pass, one_pass, start_frames
from pitviper.geometry import Box, Floats, Pixels
from pitviper.nets import weights
from pitviper.nets.adtrack import ADTrack, Template
from pitviper.runtime.graphs import Exit, Graphs, Tensors, locate, template_inputs
from pitviper.runtime.manifest import ROLES
from pitviper.tracking.session import Model, Tracker

C1, C2 = 0.01**2, 0.03**2
"""The supplement leaves SSIM's constants open. These are the usual ones (Wang et al., 2004), for values from 0 to 1."""


def ssim(first: Floats, second: Floats) -> float:
    """Section 6.1: structural similarity, with the whole map as the one patch."""
    x, y = first.astype(np.float64), second.astype(np.float64)
    covariance = ((x - x.mean()) * (y - y.mean())).mean()
    luminance = (2 * x.mean() * y.mean() + C1) / (x.mean() ** 2 + y.mean() ** 2 + C1)
    return float(luminance * (2 * covariance + C2) / (x.var() + y.var() + C2))


def peak_alignment(first: Floats, second: Floats) -> float:
    """Section 6.2: 1 - (the distance between the peaks) / (the map's diagonal)."""
    return 1 - math.dist(peak(first), peak(second)) / math.hypot(*first.shape)


def cosine(first: Floats, second: Floats) -> float:
    """Section 6.3: cosine similarity of the maps as vectors. It is 0 if one map is all zeros."""
    x, y = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) or 1))


MEASURES = {"ssim": ssim, "peak_alignment": peak_alignment, "cosine": cosine}


class Probe(Graphs):
    """Stands in for a model's graphs, and runs the network in PyTorch. It always runs to the last layer.

    Args:
        model: A name or folder, for its manifest.
        network: Its float32 network.
        removed: The layer to pass over, counted from 1. Without one, `seen` gets every layer's map.
    """

    def __init__(self, model: str, network: ADTrack, removed: int | None = None) -> None:
        super().__init__(model, threads=1)
        self.manifest = self.manifest.model_copy(
            update={"narrow": None}
        )  # layers are compared on the whole search region
        self._network, self._removed = network.eval(), removed
        self.seen: list[tuple[Pixels, list[Floats]]] = []
        """For each search: the first camera's crop, and the head's score map after each layer."""

    @torch.no_grad()
    def embed(self, crop: Pixels, box: Box) -> Tensors:
        template = self._network.embed_template(*map(torch.tensor, template_inputs(crop, box).values()))
        return {f"template_{field}": value.numpy() for field, value in template._asdict().items()}

    @torch.no_grad()
    def exits(self, crops: Pixels, templates: Tensors) -> Iterator[Exit]:
        network, paired, depth = self._network, len(crops) == 2, len(self._network.blocks)
        known = [
            Template(*(torch.from_numpy(templates[f"{role}_{field}"]) for field in Template._fields))
            for role in ROLES[: network.settings.templates]
        ]
        tokens, detail = network.embed_search(torch.tensor(crops), known, paired)
        maps: list[Tensor] = []
        for number in range(1, depth + 1):
            if number != self._removed:
                tokens = network.layer(tokens, number, paired)
            if self._removed is None or number == depth:
                logits, boxes, _ = network.head(tokens, detail, known, paired)
                maps.append(logits[0].sigmoid())
        if self._removed is None:
            self.seen.append((crops[0], [one.numpy() for one in maps]))
        yield Exit(maps[-1].numpy(), boxes[0].numpy(), depth)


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
        self._similarity: list[Floats] = []  # for each sequence, (layers, measures)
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
        similarity = np.array([[[one(own, maps[-1]) for one in MEASURES.values()] for own in maps] for _, maps in seen])
        for trial, done in zip(trials, passes, strict=True):
            trial.passes.append(done)
        self._similarity.append(similarity.mean(0))
        self.strips.append(Strip(sequence.name, *seen[int(similarity[:, 0, 0].argmin())]))
        self._names.append(sequence.name)

    def report(self) -> Report:
        """Accuracy is a mean over sequences. Times and exit shares are means over frames."""
        layers = []
        for number, (means, trial) in enumerate(zip(np.mean(self._similarity, 0), self._without, strict=True), 1):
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


MOST_STRIPS = 8


def tables(report: Report) -> str:
    title = (
        f"{report.model}: {len(report.sequences)} sequences, {report.frames} frames; "
        f"success {report.success:.3f} with every layer, in float32"
    )
    layers = [["layer", "SSIM", "peak alignment", "cosine", "success without it"]]
    for layer in report.layers:
        values = layer.ssim, layer.peak_alignment, layer.cosine, layer.success_without
        layers.append([str(layer.layer), *(f"{value:.3f}" for value in values)])
    sweep = [["tau", "precision", "success", "ms a frame", *(f"depth {depth}" for depth in report.sweep[0].exits)]]
    for one in report.sweep:
        tau = f"{one.tau:g} (default)" if one.tau == report.default_tau else f"{one.tau:g}"
        shares = (f"{share:.0%}" for share in one.exits.values())
        sweep.append([tau, f"{one.precision:.3f}", f"{one.success:.3f}", f"{one.milliseconds:.2f}", *shares])
    return "\n\n".join([title, _markdown(layers), _markdown(sweep)])


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)


def plot_layers(report: Report, path: Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    similarity, removal = figure.subplots(1, 2)
    numbers = [one.layer for one in report.layers]
    for label, field in (("SSIM", "ssim"), ("peak alignment", "peak_alignment"), ("cosine", "cosine")):
        similarity.plot(numbers, [getattr(one, field) for one in report.layers], "o-", label=label)
    similarity.set(title="Each layer's score map against the last one's", xlabel="layer", xticks=numbers)
    similarity.legend()
    removal.bar(numbers, [one.success_without - report.success for one in report.layers])
    removal.axhline(0, color="black", linewidth=0.8)
    removal.set(title="Removing one layer", xlabel="layer removed", xticks=numbers)
    removal.set_ylabel(f"change in success, from {report.success:.3f}")
    figure.savefig(path, dpi=130)


def plot_exits(report: Report, path: Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    sweep, exits = figure.subplots(1, 2)
    sweep.plot([one.milliseconds for one in report.sweep], [one.success for one in report.sweep], "o-")
    for place, one in enumerate(report.sweep):
        offset = (4, 6) if place % 2 else (4, -12)
        sweep.annotate(f"{one.tau:g}", (one.milliseconds, one.success), offset, textcoords="offset points")
    sweep.margins(0.15)
    sweep.set(title="Accuracy against time, by tau", xlabel="ms a frame", ylabel="success")
    names, below = [f"{one.tau:g}" for one in report.sweep], np.zeros(len(report.sweep))
    for depth in report.sweep[0].exits:
        shares = [one.exits[depth] for one in report.sweep]
        exits.bar(names, shares, bottom=below, label=f"depth {depth}")
        below = below + shares
    exits.set(title="How often each exit is taken", xlabel="tau", ylabel="share of frames")
    exits.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=130)


def plot_strips(strips: list[Strip], path: Path) -> None:
    """A row for each of a few sequences: the search crop, then each layer's score map, on the row's own scale."""
    chosen, columns = strips[:: math.ceil(len(strips) / MOST_STRIPS)], 1 + len(strips[0].maps)
    figure = Figure((1.5 * columns, 1.7 * len(chosen)), layout="constrained")
    for row, strip in zip(figure.subplots(len(chosen), columns, squeeze=False), chosen, strict=True):
        row[0].imshow(strip.crop[..., ::-1])
        row[0].set_title(strip.name[-24:], fontsize=8, parse_math=False)
        for number, (axes, scores) in enumerate(zip(row[1:], strip.maps, strict=True), 1):
            axes.imshow(scores, "magma", vmin=0, vmax=np.max(strip.maps))
            axes.set_title(f"layer {number}: {scores.max():.2f}", fontsize=8)
        for axes in row:
            axes.set_axis_off()
    figure.savefig(path, dpi=130)
