"""Training labels for HiFT (supplement, Eq. 1-7).

B is the batch and S the side of the score map. Boxes are (B, 4) centre x, centre y, width and
height. The supplement leaves its constants open; these are the authors' released values.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pitviper.nets.hift.settings import Shape

N1, N2, N3, N4 = 2.0, -2.0, 1.7, 2.1
POSITIVE, NEGATIVE, IGNORED = 1, 0, -2
NEGATIVES_PER_POSITIVE = 2.5
KEY_CLOSENESS, KEY_SHARE, KEY_WEIGHT = 0.8, 0.25, 1.5


class Grid(NamedTuple):
    """How a score map lies in its search crop."""

    cells: int
    stride: int
    search_size: int

    def to_pixels(self, cell: Tensor) -> Tensor:
        """Eq. 1. Both halves round down, as the released weights expect."""
        return self.stride * (cell - self.cells // 2) + self.search_size // 2

    def to_cells(self, box: Tensor) -> Tensor:
        """Eq. 1, inverted, for boxes."""
        middle = (box[:, :2] - self.search_size // 2) / self.stride + self.cells // 2
        return torch.cat([middle, box[:, 2:] / self.stride], 1)

    def rounded_off(self, like: Tensor) -> Tensor:
        """(4,) from a box as Eq. 1 sees it to the same box in the crop: half a pixel, if the crop is odd."""
        return like.new_tensor([0.5, 0.5, 0, 0]) * (self.search_size % 2)

    def points(self, device: torch.device) -> Tensor:
        """(2, S, S) x and y of each cell, in pixels."""
        return self.to_pixels(_indices(self.cells, device))


class Labels(NamedTuple):
    cls1: Tensor  # (B, S, S): POSITIVE, NEGATIVE or IGNORED
    cls2: Tensor  # (B, S, S), from 0 to 1
    mask: Tensor  # (B, S, S): each cell's weight in the regression
    loc: Tensor  # (B, 4, S, S)


def _indices(cells: int, device: torch.device) -> Tensor:
    steps = torch.arange(cells, device=device, dtype=torch.float32)
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"))


def _offsets(box: Tensor, cells: int) -> Tensor:
    return (_indices(cells, box.device) - box[:, :2, None, None]).abs()


def _or_nearest(region: Tensor, distance: Tensor) -> Tensor:
    """A thin box can pass between cells; its nearest cell always counts as inside."""
    return region | (distance == distance.amin((1, 2), keepdim=True))


def _draw(region: Tensor, counts: Tensor) -> Tensor:
    """At most (B,) `counts` random cells of each (B, S, S) region: the supplement's T."""
    keys = torch.rand(region.shape, device=region.device).masked_fill(~region, 2).flatten(1)
    return region & (keys.argsort(1).argsort(1) < counts[:, None]).view_as(region)


def rectangle_size(box: Tensor, n: float) -> Tensor:
    """Eq. 2: the (B, 2) width and height of R1, or of R2."""
    return box[:, 2:] * (1 + 1 / n)


def area_label(box: Tensor, cells: int, present: Tensor) -> Tensor:
    """Eq. 3, for boxes in cells. Where the target is absent, negatives are drawn from the whole map."""
    offsets, there = _offsets(box, cells), present.bool()[:, None, None]
    outer, inner = (
        _or_nearest((2 * offsets <= rectangle_size(box, n)[..., None, None]).all(1), squared_distance(box, cells))
        for n in (N1, N2)
    )
    negative = _draw(~(outer & there), (NEGATIVES_PER_POSITIVE * inner.sum((1, 2))).floor())
    return torch.where(inner & there, POSITIVE, torch.where(negative, NEGATIVE, IGNORED))


def squared_distance(box: Tensor, cells: int) -> Tensor:
    """Eq. 4's D, for boxes in cells."""
    return _offsets(box, cells).square().sum(1)


def shaped_distance(box: Tensor, cells: int, shape: Shape) -> Tensor:
    """D; or, for rectangular labels, a distance whose contours have the box's proportions."""
    if shape == "circle":
        return squared_distance(box, cells)
    return (_offsets(box, cells) / box[:, 2:, None, None]).amax(1).square()


def shaped_limit(box: Tensor, n: float, shape: Shape) -> Tensor:
    """(B,) distance at which Eq. 4's C1, or Eq. 5's C2, ends. For a square box, the rectangle just holds the circle."""
    size = box[:, 2:] if shape == "circle" else torch.ones_like(box[:, 2:])
    return (size / n).square().sum(1)


def closeness(box: Tensor, cells: int, n: float, shape: Shape = "circle") -> Tensor:
    """Eq. 4's Dis, for boxes in cells: 1 at the nearest cell of a circle, and 0 at its farthest and outside."""
    distance, limit = shaped_distance(box, cells, shape), shaped_limit(box, n, shape)[:, None, None]
    inside = _or_nearest(distance < limit, distance)
    least, most = distance.amin((1, 2), keepdim=True), (distance * inside).amax((1, 2), keepdim=True)
    return inside * (1 - (distance - least) / (most - least).clamp(min=1e-6))


def regression_mask(box: Tensor, cells: int, shape: Shape = "circle") -> Tensor:
    """Eq. 5, for boxes in cells: Dis within C2, and 1.5 at a random quarter of C3."""
    weights = closeness(box, cells, N4, shape)
    core = weights > KEY_CLOSENESS
    return weights.masked_fill(_draw(core, (KEY_SHARE * core.sum((1, 2)) + 0.5).floor()), KEY_WEIGHT)


def transfer(x: Tensor) -> Tensor:
    """Eq. 6."""
    return x.tanh()


def encode_boxes(boxes: Tensor, grid: Grid) -> Tensor:
    """Eq. 7: from (B, 4, ...) boxes in pixels to each cell's squashed distances left, right, top and bottom."""
    away, half = boxes[:, :2] - grid.points(boxes.device), boxes[:, 2:] / 2
    return transfer(torch.stack([half - away, half + away], 2).flatten(1, 2) / (grid.search_size // 2))


def decode_boxes(loc: Tensor, grid: Grid) -> Tensor:
    """Eq. 7, inverted. The paper's head is unbounded, so values at or past 1 count as 0.99."""
    bounded = torch.where(loc.abs() >= 1, 0.99 * loc.sign(), loc)
    distances = ((1 + bounded) / (1 - bounded)).log() * (grid.search_size // 2 / 2)
    before, after = distances[:, 0::2], distances[:, 1::2]
    return torch.cat([grid.points(loc.device) + (after - before) / 2, (before + after).clamp(min=1)], 1)


def make_labels(box: Tensor, present: Tensor, grid: Grid, shape: Shape) -> Labels:
    """All four, for boxes in pixels of the crop."""
    box = box - grid.rounded_off(box)
    in_cells, there = grid.to_cells(box), present[:, None, None]
    return Labels(
        area_label(in_cells, grid.cells, present),
        there * closeness(in_cells, grid.cells, N3, shape),
        there * regression_mask(in_cells, grid.cells, shape),
        encode_boxes(box[:, :, None, None], grid),
    )
