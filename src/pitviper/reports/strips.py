"""Frames with each tracker's box on them, as in Figure 2 of HiFT's supplement."""

from collections.abc import Mapping

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from PIL import Image

from pitviper.datasets.sequences import Sequence
from pitviper.evaluation.summary import Summary
from pitviper.geometry import Box, Floats, box_around, centre, has_size, iou
from pitviper.media.frame import Frame
from pitviper.media.panels import as_shown
from pitviper.reports.plots import look, short

FRAMES, SEQUENCES, TRACKERS = 5, 4, 10
TILE = 320, 240
SIDES = 5
"""A tile is this many times as high as the target is long, or the whole picture."""
TRUTH = {"color": "white", "linestyle": "--", "path_effects": [patheffects.withStroke(linewidth=2.2, foreground="k")]}


def telling(summary: Summary, sequences: list[Sequence]) -> list[Sequence]:
    """Those on which the best two trackers differ most; of a lone tracker, some from its worst to its best."""
    scores = np.array([[entry.sequences[one.name].success for entry in summary.trackers.values()] for one in sequences])
    if len(summary.trackers) > 1:
        return [sequences[index] for index in np.argsort(-np.ptp(scores[:, :2], axis=1), kind="stable")[:SEQUENCES]]
    return [sequences[index] for index in _spread(np.argsort(scores[:, 0], kind="stable").tolist(), SEQUENCES)]


def _spread(items: list[int], count: int) -> list[int]:
    return [items[place] for place in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def strip(summary: Summary, sequence: Sequence, boxes: Mapping[str, Floats]) -> Figure:
    """`boxes` has each tracker's, on the rows of the truth. The best `TRACKERS` are drawn."""
    shown = {name: boxes[name] for name in list(summary.trackers)[:TRACKERS]}
    rows = _spread(np.flatnonzero(sequence.present[: min(map(len, shown.values()))]).tolist(), FRAMES)
    figure = Figure((2.2 * FRAMES, 1.65))
    tiles = figure.subplots(1, FRAMES, gridspec_kw={"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.02})
    for axes in tiles:
        axes.set_axis_off()
    for axes, frame in zip(tiles, sequence.frames_at(sequence.frame_numbers[rows].tolist()), strict=False):
        _draw(axes, summary, sequence, frame, shown)
    handles = [Line2D([], [], **TRUTH), *(Line2D([], [], **look(summary, name)) for name in shown)]  # type: ignore[arg-type]
    labels = [f" {short(name)}" for name in ("truth", *shown)]  # Matplotlib hides a label that starts with _
    figure.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=6, frameon=False)
    tiles[0].set_title(short(sequence.name), loc="left")
    return figure


def snapshot(summary: Summary, sequence: Sequence, tracker: str, boxes: Floats) -> Figure:
    """The frame at which one tracker's slip starts."""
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
            axes.add_patch(Rectangle((x, y), w, h, fill=False, linewidth=1.4, **look(summary, name)))
        else:
            place, colour = (0.94 - 0.09 * missing, 0.08), look(summary, name)["color"]
            axes.plot(*place, "X", color=colour, markersize=10, markeredgecolor="white", transform=axes.transAxes)
            missing += 1
    label = {"facecolor": "black", "linewidth": 0, "pad": 1.5}
    axes.text(0.02, 0.97, f"#{frame.index}", color="white", va="top", transform=axes.transAxes, bbox=label)
    axes.set(xlim=(left, right), ylim=(bottom, top))


def _view(target: Box, width: int, height: int) -> Box:
    """In the tile's shape, within the picture, and as near to around the target as that allows."""
    shape = TILE[0] / TILE[1]
    high = int(min(max(SIDES * max(target.w, target.h), TILE[1] / 2), height, width / shape)) or 1
    wide = min(int(high * shape), width)
    x, y, *_ = box_around(*centre(target), wide, high)
    return Box(int(min(max(x, 0), width - wide)), int(min(max(y, 0), height - high)), wide, high)
