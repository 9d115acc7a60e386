"""HiFT's training labels and loss: Eq. 1-8 of its supplement, in order.

B is the batch and S the side of the score map. Boxes are (B, 4) centre x, centre y, width and height, in pixels of
the search crop or in cells of the map. The supplement leaves its constants open; these are the authors' released ones.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pitviper.nets.common import iou_and_giou

Shape = Literal["circle", "rectangle"]

N1, N2, N3, N4 = 2.0, -2.0, 1.7, 2.1  # the scales of R1, R2 (Eq. 2), C1 (Eq. 4) and C2 (Eq. 5)
POSITIVE, NEGATIVE, IGNORED = 1, 0, -2  # Eq. 3
NEGATIVES_PER_POSITIVE = 2.5
KEY_CLOSENESS, KEY_SHARE, KEY_WEIGHT = 0.8, 0.25, 1.5  # Eq. 5's key points
LAMBDAS = 1.0, 1.0, 2.4  # Eq. 8


class Grid(NamedTuple):
    """How a score map lies in its search crop."""

    cells: int
    stride: int
    search_size: int

    def to_pixels(self, cell: Tensor) -> Tensor:
        """Eq. 1, H(i). Both halves round down, as the released weights expect."""
        return self.stride * (cell - self.cells // 2) + self.search_size // 2

    def to_cells(self, box: Tensor) -> Tensor:
        """Eq. 1, inverted, for boxes."""
        middle = (box[:, :2] - self.search_size // 2) / self.stride + self.cells // 2
        return torch.cat([middle, box[:, 2:] / self.stride], 1)

    def rounded_off(self, like: Tensor) -> Tensor:
        """The (4,) offset of a box that Eq. 1's rounding loses: half a pixel, if the crop's size is odd."""
        return like.new_tensor([0.5, 0.5, 0, 0]) * (self.search_size % 2)

    def points(self, device: torch.device) -> Tensor:
        """(2, S, S) x and y of each cell, in pixels."""
        return self.to_pixels(_indices(self.cells, device))


class Labels(NamedTuple):
    """The labels P^cls1, P^cls2, P_W^loc and P^loc."""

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
    """Eq. 3: (B, S, S) P^cls1, for boxes in cells. If the target is absent, negatives come from the whole map."""

    def in_rectangle(n: float) -> Tensor:
        inside = (2 * _offsets(box, cells) <= rectangle_size(box, n)[..., None, None]).all(1)
        return _or_nearest(inside, squared_distance(box, cells))

    r1, r2, there = in_rectangle(N1), in_rectangle(N2), present.bool()[:, None, None]
    negative = _draw(~(r1 & there), (NEGATIVES_PER_POSITIVE * r2.sum((1, 2))).floor())
    return torch.where(r2 & there, POSITIVE, torch.where(negative, NEGATIVE, IGNORED))


def squared_distance(box: Tensor, cells: int) -> Tensor:
    """Eq. 4: (B, S, S) D, each cell's squared distance from the centre of a box in cells."""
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
    """Eq. 4: (B, S, S) Dis, for boxes in cells. It is 1 at the nearest cell, and 0 from the circle's rim outwards."""
    distance, limit = shaped_distance(box, cells, shape), shaped_limit(box, n, shape)[:, None, None]
    inside = _or_nearest(distance < limit, distance)
    least, most = distance.amin((1, 2), keepdim=True), (distance * inside).amax((1, 2), keepdim=True)
    return inside * (1 - (distance - least) / (most - least).clamp(min=1e-6))


def regression_mask(box: Tensor, cells: int, shape: Shape = "circle") -> Tensor:
    """Eq. 5: (B, S, S) P_W^loc, for boxes in cells. It is Dis within C2, and 1.5 at a random quarter of C3."""
    weights = closeness(box, cells, N4, shape)
    c3 = weights > KEY_CLOSENESS
    return weights.masked_fill(_draw(c3, (KEY_SHARE * c3.sum((1, 2)) + 0.5).floor()), KEY_WEIGHT)


def transfer(x: Tensor) -> Tensor:
    """Eq. 6, which is tanh."""
    return x.tanh()


def encode_boxes(boxes: Tensor, grid: Grid) -> Tensor:
    """Eq. 7: (B, 4, S, S) P^loc, each cell's squashed distances to a pixel box's left, right, top and bottom."""
    away, half = boxes[:, :2] - grid.points(boxes.device), boxes[:, 2:] / 2
    return transfer(torch.stack([half - away, half + away], 2).flatten(1, 2) / (grid.search_size // 2))


def decode_boxes(loc: Tensor, grid: Grid) -> Tensor:
    """Eq. 7, inverted. The paper's head is unbounded, so values at or past 1 count as 0.99."""
    bounded = torch.where(loc.abs() >= 1, 0.99 * loc.sign(), loc)
    distances = ((1 + bounded) / (1 - bounded)).log() * (grid.search_size // 2 / 2)
    before, after = distances[:, 0::2], distances[:, 1::2]
    return torch.cat([grid.points(loc.device) + (after - before) / 2, (before + after).clamp(min=1)], 1)


def make_labels(box: Tensor, present: Tensor, grid: Grid, shape: Shape) -> Labels:
    """Eq. 1-7: all four labels, for boxes in pixels. `present` is (B,), and 0 where the crop has no target."""
    box = box - grid.rounded_off(box)
    in_cells, there = grid.to_cells(box), present[:, None, None]
    return Labels(
        area_label(in_cells, grid.cells, present),
        there * closeness(in_cells, grid.cells, N3, shape),
        there * regression_mask(in_cells, grid.cells, shape),
        encode_boxes(box[:, :, None, None], grid),
    )


class Prediction(NamedTuple):
    """The heads' outputs R_cls1, R_cls2 and R_loc."""

    cls1: Tensor  # (B, 2, S, S) logits; channel 1 is the target
    cls2: Tensor  # (B, 1, S, S) logits
    loc: Tensor  # (B, 4, S, S), as `encode_boxes` gives


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def area_loss(cls1: Tensor, label: Tensor) -> Tensor:
    """Eq. 8's L_cls1: cross-entropy of (B, 2, S, S) logits, with positives and negatives weighted half each."""
    background, target = (-cls1.log_softmax(1)).unbind(1)
    positive, negative = (label == POSITIVE).float(), (label == NEGATIVE).float()
    return (_weighted_mean(target, positive) + _weighted_mean(background, negative)) / 2


def closeness_loss(cls2: Tensor, label: Tensor) -> Tensor:
    """Eq. 8's L_cls2: binary cross-entropy of (B, 1, S, S) logits."""
    return F.binary_cross_entropy_with_logits(cls2[:, 0], label)


def box_loss(loc: Tensor, label: Tensor, mask: Tensor, grid: Grid) -> Tensor:
    """Eq. 8's L_loc: 1 - IoU of the boxes that (B, 4, S, S) distances stand for, weighted by the mask."""
    iou, _ = iou_and_giou(decode_boxes(loc, grid), decode_boxes(label, grid))
    return _weighted_mean(1 - iou, mask)


def overall_loss(prediction: Prediction, labels: Labels, grid: Grid) -> Tensor:
    """Eq. 8: L_overall."""
    return (
        LAMBDAS[0] * area_loss(prediction.cls1, labels.cls1)
        + LAMBDAS[1] * closeness_loss(prediction.cls2, labels.cls2)
        + LAMBDAS[2] * box_loss(prediction.loc, labels.loc, labels.mask, grid)
    )
