"""What every network's loss knows of boxes: (B, 4, ...) centre x, centre y, width and height, in crop pixels."""

from typing import NamedTuple

import torch
from torch import Tensor


class Truth(NamedTuple):
    box: Tensor  # (B, 4)
    present: Tensor  # (B,): 1 where the target is in the search crop, else 0
    matchable: Tensor  # (streams, B): 1 where a stream sees the target's parts in their places in its box, else 0


def box_overlaps(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (Rezatofighi et al., CVPR 2019)."""
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    true_low, true_high = truth[:, :2] - truth[:, 2:] / 2, truth[:, :2] + truth[:, 2:] / 2
    shared = _area((torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0))
    hull = _area(torch.maximum(high, true_high) - torch.minimum(low, true_low))
    union = _area(boxes[:, 2:]) + _area(truth[:, 2:]) - shared
    return shared / union, shared / union - 1 + union / hull


def _area(size: Tensor) -> Tensor:
    return size[:, 0] * size[:, 1]


def overlap_at_peak(overlaps: Tensor, scores: Tensor, present: Tensor) -> Tensor:
    """The mean, over the present targets, of (B, S, S) overlaps where the (B, S, S) scores are highest."""
    at_peak = overlaps.detach().flatten(1).gather(1, scores.flatten(1).argmax(1, keepdim=True))[:, 0]
    return (at_peak * present).sum() / present.sum().clamp(min=1)
