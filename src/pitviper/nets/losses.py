"""ADTrack's loss: at every exit a prediction loss, plus two terms that calibrate the exit.

The paper leaves the prediction loss open. Ours is a cross-entropy on the score map, GIoU and L1
on the boxes near the target, and a loss that teaches part matching. B is the batch and S the
side of the score map. Boxes are centre x, centre y, width and height, in search-crop pixels.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pitviper.nets import parts
from pitviper.nets.head import Prediction
from pitviper.nets.settings import Settings

LABEL_SIGMA = 0.625
"""Cells. Sharp enough that a peak's 3x3 cells hold over nine tenths of the label."""
PART_SHARPNESS = 12.0


class Truth(NamedTuple):
    box: Tensor  # (B, 4)
    present: Tensor  # (B,): 1 where the target is in the search crop, else 0
    matchable: Tensor  # (streams, B): 1 where a stream sees the target's parts in their places in its box, else 0


def label_sum(settings: Settings) -> float:
    """What a perfect score map adds up to."""
    return 1.0 if settings.exit_rule == "paper" else 2 * math.pi * LABEL_SIGMA**2


def peak_share(scores: Tensor, radius: int) -> Tensor:
    """(B,) share of each (S, S) score map within `radius` cells of its peak. The paper's r has radius 0."""
    side = 2 * radius + 1
    around = F.avg_pool2d(scores[:, None], side, 1, radius, divisor_override=1).flatten(1)
    flat = scores.flatten(1)
    return around.gather(1, flat.argmax(1, keepdim=True))[:, 0] / (flat.sum(1) + 1e-6)


def exit_loss(share: Tensor, final: Tensor, tau: float) -> Tensor:
    """(B,) |r - r*| + M(r, r*, tau): be as sure as the last exit, and on its side of the threshold."""
    margin = torch.where(final > tau, tau - share, share - tau).clamp(min=0)
    return (share - final).abs() + margin


def box_overlaps(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (Rezatofighi et al., CVPR 2019) of (B, 4, ...) boxes."""
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    true_low, true_high = truth[:, :2] - truth[:, 2:] / 2, truth[:, :2] + truth[:, 2:] / 2
    shared = _area((torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0))
    hull = _area(torch.maximum(high, true_high) - torch.minimum(low, true_low))
    union = _area(boxes[:, 2:]) + _area(truth[:, 2:]) - shared
    return shared / union, shared / union - 1 + union / hull


def _area(size: Tensor) -> Tensor:
    return size[:, 0] * size[:, 1]


def gaussian_label(box: Tensor, cells: int, stride: int) -> Tensor:
    """(B, S, S) closeness of each cell to the box's centre."""
    distance = (parts.cell_centres(cells, stride, box.device) - box[:, :2, None]) / stride
    x, y = (-0.5 * (distance / LABEL_SIGMA) ** 2).exp().unbind(1)
    return y[:, :, None] * x[:, None, :]


def nearest_cell(closeness: Tensor) -> Tensor:
    """(B, S, S) 1 at each map's highest cell. The paper's max / sum passes 0.75 only on a label as sharp as this."""
    flat = closeness.flatten(1)
    return torch.zeros_like(flat).scatter(1, flat.argmax(1, keepdim=True), 1).view_as(closeness)


def adtrack_loss(predictions: list[Prediction], truth: Truth, settings: Settings) -> tuple[Tensor, Tensor]:
    """The mean loss over the exits that ran, and each exit's mean overlap at its peak. The last exit gives r*."""
    box, present = truth.box[:, :, None, None], truth.present[:, None, None]
    cells, radius = predictions[0].logits.shape[-1], settings.exit_radius
    closeness = gaussian_label(truth.box, cells, settings.stride)
    label = present * (nearest_cell(closeness) if settings.exit_rule == "paper" else closeness)
    near = present * closeness / (closeness.sum((1, 2), keepdim=True) + 1e-6)
    places = parts.part_weights(truth.box, cells, settings.stride)[:, 1:-1, 1:-1]
    places = places * (truth.present * truth.matchable)[:, :, None, None, None]
    final = peak_share(predictions[-1].logits.detach().sigmoid(), radius)

    losses, overlaps = [], []
    for logits, boxes, similarity in predictions:
        iou, giou = box_overlaps(boxes, box)
        score = F.binary_cross_entropy_with_logits(logits, label * iou.detach(), reduction="none").sum((1, 2))
        error = ((boxes - box).abs() / box[:, 2:].repeat(1, 2, 1, 1)).mean(1)
        regression = (near * (2 * (1 - giou) + 2 * error)).sum((1, 2))
        inner = similarity.float().view(*truth.matchable.shape, parts.SIDE, parts.SIDE, -1)[:, :, 1:-1, 1:-1]
        matching = -(places * (PART_SHARPNESS * inner).log_softmax(-1)).sum(-1).mean((0, 2, 3))
        calibration = exit_loss(peak_share(logits.sigmoid(), radius), final, settings.tau)
        losses.append((0.5 * score + 1.5 * regression + 0.3 * matching + 0.5 * calibration).mean())
        at_peak = iou.detach().flatten(1).gather(1, logits.flatten(1).argmax(1, keepdim=True))[:, 0]
        overlaps.append((at_peak * truth.present).sum() / truth.present.sum().clamp(min=1))
    return torch.stack(losses).mean(), torch.stack(overlaps)
