"""The figures that tracking papers print: curves, accuracy against speed, and strips of frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter
from PIL import Image

from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.summary import Subset, Summary
from pitviper.geometry import Box, Floats, box_around, centre, has_size, iou
from pitviper.media.frame import Frame
from pitviper.media.panels import as_shown

SETTINGS: dict[Any, Any] = {"text.parse_math": False, "pdf.fonttype": 42, "svg.fonttype": "none", "font.size": 9}
"""Names stay text, and the PDFs have no Type 3 fonts, which publishers refuse."""
COLOURS = [to_hex(colormaps["tab10"](index)) for index in (3, 0, 2, 1, 4, 9, 6, 8, 5, 7)]
DASHES = "-", "--", ":", "-."
AXES = {
    "precision": "location error threshold, pixels",
    "normalised_precision": "normalised location error threshold",
    "success": "overlap threshold",
}
LONGEST_NAME, LEGEND_INSIDE = 36, 8


def line_style(summary: Summary, tracker: str) -> dict[str, Any]:
    """Chosen by the names' alphabetical order, so the same trackers keep their styles across benchmarks."""
    turn, colour = divmod(sorted(summary.trackers).index(tracker), len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[turn % len(DASHES)]}


def _short(name: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return printable if len(name) <= LONGEST_NAME else f"{printable[:20]}\N{HORIZONTAL ELLIPSIS}{printable[-15:]}"


def _axes(title: str) -> tuple[Figure, Axes]:
    figure = Figure((4.4, 3.5))
    axes = figure.add_subplot(title=title, axisbelow=True)
    axes.grid(linewidth=0.4, color="0.85")
    return figure, axes


def _legend(axes: Axes, count: int) -> None:
    if count <= LEGEND_INSIDE:
        axes.legend(loc="best", fontsize=8)
    else:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1.02), fontsize=7, ncols=1 + (count - 1) // 18)


def _by_score(subset: Subset, measure: str) -> list[tuple[str, str]]:
    """Trackers and their legends, the best first."""
    scores = {name: one.measures[measure].value for name, one in subset.trackers.items()}
    return [(name, f"[{scores[name]:.3f}] {_short(name)}") for name in sorted(scores, key=lambda name: -scores[name])]


def curve_plot(summary: Summary, kind: str, attribute: str | None = None) -> Figure:
    subset, label = summary.attributes[attribute] if attribute else summary.overall, summary.labels[kind]
    where = _short(summary.benchmark) + (f": {_short(attribute)}" if attribute else "")
    figure, axes = _axes(f"{label} on {where} ({len(subset.sequences)})")
    thresholds = summary.thresholds[kind]
    for name, legend in _by_score(subset, kind):
        axes.plot(thresholds, subset.trackers[name].curves[kind], label=legend, **line_style(summary, name))
    axes.set(xlabel=AXES[kind], ylabel="share of frames", xlim=(0, thresholds[-1]), ylim=(0, 1))
    _legend(axes, len(subset.trackers))
    return figure


def long_term_plot(summary: Summary) -> Figure | None:
    if not summary.has_scores:
        return None
    figure, axes = _axes(f"F-score on {_short(summary.benchmark)} ({len(summary.overall.sequences)})")
    for name, legend in _by_score(summary.overall, "f_score"):
        one, kinds = summary.overall.trackers[name], ("long_term_recall", "long_term_precision")
        axes.plot(*(one.curves[kind] for kind in kinds), label=legend, **line_style(summary, name))
        axes.plot(*(one.measures[kind].value for kind in kinds), marker="o", **line_style(summary, name))
    axes.set(xlabel="long-term recall", ylabel="long-term precision", xlim=(0, 1), ylim=(0, 1))
    _legend(axes, len(summary.trackers))
    return figure


def speed_plot(summary: Summary) -> Figure | None:
    """Of the trackers that recorded their times, if any did."""
    timed = {name: (one.fps, one.measures["success"]) for name, one in summary.overall.trackers.items() if one.fps}
    if not timed:
        return None
    figure, axes = _axes(f"accuracy against speed on {_short(summary.benchmark)}")
    for name, (fps, success) in timed.items():
        colour = line_style(summary, name)["color"]
        axes.plot([fps, fps], success.interval, color=colour, linewidth=1, alpha=0.6)
        axes.plot(fps, success.value, "o", color=colour)
        axes.annotate(_short(name), (fps, success.value), (5, 3), textcoords="offset points", fontsize=8)
    speeds = [fps for fps, _ in timed.values()]
    axes.set(xscale="log", xlim=(min(speeds) / 2, max(speeds) * 3), xlabel="frames a second, as each run recorded")
    axes.set_ylabel(f"{summary.labels['success']}, with its 95% interval")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    return figure


STRIP_FRAMES, STRIP_SEQUENCES, STRIP_TRACKERS = 5, 4, 10
TILE = 320, 240
SIDES = 5
"""A tile is this many times as high as the target is long, or the whole picture."""
TRUTH = {"color": "white", "linestyle": "--", "path_effects": [patheffects.withStroke(linewidth=2.2, foreground="k")]}


def choose_sequences(summary: Summary, sequences: list[Sequence]) -> list[Sequence]:
    """The sequences on which the best two trackers differ most. For one tracker, a range from worst to best."""
    scores = np.array([[entry.sequences[one.name].success for entry in summary.trackers.values()] for one in sequences])
    if len(summary.trackers) > 1:
        return [
            sequences[index] for index in np.argsort(-np.ptp(scores[:, :2], axis=1), kind="stable")[:STRIP_SEQUENCES]
        ]
    return [sequences[index] for index in _spread(np.argsort(scores[:, 0], kind="stable").tolist(), STRIP_SEQUENCES)]


def _spread(items: list[int], count: int) -> list[int]:
    return [items[place] for place in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def strip(summary: Summary, sequence: Sequence, boxes: Mapping[str, Floats]) -> Figure:
    """A row of frames with each tracker's box, as in Figure 2 of HiFT's supplement.

    `boxes` has each tracker's, on the rows of the truth. The best `STRIP_TRACKERS` are drawn.
    """
    shown = {name: boxes[name] for name in list(summary.trackers)[:STRIP_TRACKERS]}
    rows = _spread(np.flatnonzero(sequence.present[: min(map(len, shown.values()))]).tolist(), STRIP_FRAMES)
    figure = Figure((2.2 * STRIP_FRAMES, 1.65))
    tiles = figure.subplots(1, STRIP_FRAMES, gridspec_kw={"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.02})
    for axes in tiles:
        axes.set_axis_off()
    for axes, frame in zip(tiles, sequence.frames_at(sequence.frame_numbers[rows].tolist()), strict=False):
        _draw(axes, summary, sequence, frame, shown)
    handles = [Line2D([], [], **TRUTH), *(Line2D([], [], **line_style(summary, name)) for name in shown)]  # type: ignore[arg-type]
    labels = [f" {_short(name)}" for name in ("truth", *shown)]  # Matplotlib hides a label that starts with _
    figure.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=6, frameon=False)
    tiles[0].set_title(_short(sequence.name), loc="left")
    return figure


def snapshot(summary: Summary, sequence: Sequence, tracker: str, boxes: Floats) -> Figure:
    """The frame at which one tracker's longest failure starts."""
    figure = Figure((2.2, 1.65))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    (frame,) = sequence.frames_at([summary.trackers[tracker].sequences[sequence.name].slip_frame])
    _draw(axes, summary, sequence, frame, {tracker: boxes})
    return figure


def _draw(axes: Axes, summary: Summary, sequence: Sequence, frame: Frame, boxes: Mapping[str, Floats]) -> None:
    """A tracker that has no box in view gets a cross in its colour."""
    if frame.image is None and frame.thermal is None:  # it is damaged
        return
    picture, row = as_shown(frame)[..., ::-1], sequence.row_at(frame.index)
    truth = Box(*sequence.truth[row].tolist())
    view = _view(truth, picture.shape[1], picture.shape[0])
    left, top, right, bottom = view.x, view.y, view.x + view.w, view.y + view.h
    tile = Image.fromarray(picture).resize(TILE, box=(left, top, right, bottom))
    axes.imshow(tile, extent=(left, right, bottom, top), interpolation="none")
    axes.add_patch(Rectangle(truth[:2], truth.w, truth.h, fill=False, linewidth=0.8, **TRUTH))  # type: ignore[arg-type]
    missing = 0
    for name, track in reversed(list(boxes.items())):  # the best on top
        x, y, w, h = box = track[row]
        if has_size(box[None])[0] and iou(box, view) > 0:
            axes.add_patch(Rectangle((x, y), w, h, fill=False, linewidth=1.4, **line_style(summary, name)))
        else:
            place, colour = (0.94 - 0.09 * missing, 0.08), line_style(summary, name)["color"]
            axes.plot(*place, "X", color=colour, markersize=10, markeredgecolor="white", transform=axes.transAxes)
            missing += 1
    label = {"facecolor": "black", "linewidth": 0, "pad": 1.5}
    axes.text(0.02, 0.97, f"#{frame.index}", color="white", va="top", transform=axes.transAxes, bbox=label)
    axes.set(xlim=(left, right), ylim=(bottom, top))


def _view(target: Box, width: int, height: int) -> Box:
    """The region that a tile shows: centred on the target, as far as it can be while it stays in the picture."""
    shape = TILE[0] / TILE[1]
    high = int(min(max(SIDES * max(target.w, target.h), TILE[1] / 2), height, width / shape)) or 1
    wide = min(int(high * shape), width)
    x, y, *_ = box_around(*centre(target), wide, high)
    return Box(int(min(max(x, 0), width - wide)), int(min(max(y, 0), height - high)), wide, high)
