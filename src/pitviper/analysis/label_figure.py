"""HiFT's three label maps, with their rectangles and circles, as in Figure 1 of its supplement."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch, Rectangle
from torch import Tensor

from pitviper.geometry import Box, centre_and_size
from pitviper.nets import hift_labels as labels
from pitviper.nets.hift import HiFTSettings
from pitviper.nets.hift_labels import Shape

COLOURS = "tab:orange", "tab:green"


def label_figure(box: Box, settings: HiFTSettings) -> Figure:
    """For a box in pixels of the search crop. The random cells are the same each time."""
    grid = labels.Grid(settings.cells, settings.stride, settings.search_size)
    in_pixels = torch.tensor([centre_and_size(box)], dtype=torch.float32)
    in_cells = grid.to_cells(in_pixels - grid.rounded_off(in_pixels))
    torch.manual_seed(0)
    made = labels.make_labels(in_pixels, torch.ones(1), grid, settings.labels)
    far = (made.mask[0] > labels.KEY_CLOSENESS).nonzero()  # C3 has no formula of its own: it ends at its last cell
    core = labels.shaped_distance(in_cells, grid.cells, settings.labels)[0, far[:, 0], far[:, 1]].max()
    c1, c2 = (labels.shaped_limit(in_cells, n, settings.labels) for n in (labels.N3, labels.N4))
    rectangles = {"R1": labels.N1, "R2": labels.N2}
    outlines = (
        {name: _rectangle(in_cells[0], labels.rectangle_size(in_cells, n)[0]) for name, n in rectangles.items()},
        {"C1": _contour(in_cells[0], c1, settings.labels)},
        {"C2": _contour(in_cells[0], c2, settings.labels), "C3": _contour(in_cells[0], core, settings.labels)},
    )
    titles = "cls1 (Eq. 3): blank cells are ignored", "cls2 (Eq. 4)", "regression mask (Eq. 5)"
    maps = made.cls1[0].float().masked_fill(made.cls1[0] == labels.IGNORED, torch.nan), made.cls2[0], made.mask[0]
    figure = Figure((13, 4.9), layout="constrained")
    for axes, title, values, patches in zip(figure.subplots(1, 3), titles, maps, outlines, strict=True):
        _cells(axes, title, values)
        for (name, patch), colour in zip(patches.items(), COLOURS, strict=False):
            patch.set(label=name, edgecolor=colour, fill=False, linewidth=2)
            axes.add_patch(patch)
        truth = _rectangle(in_cells[0], in_cells[0, 2:])
        truth.set(label="the box", edgecolor="tab:red", fill=False, linestyle="--", linewidth=1.5)
        axes.add_patch(truth)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=3, frameon=False)
    return figure


def draw_labels(box: Box, settings: HiFTSettings, path: Path) -> None:
    label_figure(box, settings).savefig(path, dpi=100)


def _cells(axes: Axes, title: str, values: Tensor) -> None:
    count = len(values)
    axes.imshow(values.numpy(), cmap="Blues", vmin=-0.25, vmax=2)
    axes.set(title=title, xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    written = values.isfinite() if values.isnan().any() else values > 0
    for row, column in written.nonzero().tolist():
        axes.text(column, row, f"{round(values[row, column].item(), 2):g}", ha="center", va="center", size=90 / count)


def _rectangle(box: Tensor, size: Tensor) -> Patch:
    (x, y), (w, h) = (box[:2] - size / 2).tolist(), size.tolist()
    return Rectangle((x, y), w, h)


def _contour(box: Tensor, distance: Tensor, shape: Shape) -> Patch:
    """Where `labels.shaped_distance` has this value."""
    reach = distance.sqrt().item()
    return Circle((box[0].item(), box[1].item()), reach) if shape == "circle" else _rectangle(box, 2 * reach * box[2:])
