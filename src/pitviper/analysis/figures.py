"""A layer analysis as tables and plots."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pitviper.analysis.layers import Report, Strip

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
        tau = f"{one.tau:g}{' (default)' * (one.tau == report.default_tau)}"
        shares = (f"{share:.0%}" for share in one.exits.values())
        sweep.append([tau, f"{one.precision:.3f}", f"{one.success:.3f}", f"{one.milliseconds:.2f}", *shares])
    return "\n\n".join([title, _markdown(layers), _markdown(sweep)])


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)


def plot_layers(report: Report, path: Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    likeness, removal = figure.subplots(1, 2)
    numbers = [one.layer for one in report.layers]
    for label, field in (("SSIM", "ssim"), ("peak alignment", "peak_alignment"), ("cosine", "cosine")):
        likeness.plot(numbers, [getattr(one, field) for one in report.layers], "o-", label=label)
    likeness.set(title="Each layer's score map against the last one's", xlabel="layer", xticks=numbers)
    likeness.legend()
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
    chosen, columns = strips[:: -(-len(strips) // MOST_STRIPS)], 1 + len(strips[0].maps)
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
