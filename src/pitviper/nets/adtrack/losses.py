"""ADTrack's loss: at every exit a prediction loss, plus two terms that calibrate the exit.

The paper leaves the prediction loss open. Ours is a cross-entropy on the score map, GIoU and L1
on the boxes near the target, and a loss that teaches part matching. B is the batch and S the
side of the score map. Boxes are centre x, centre y, width and height, in search-crop pixels.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pitviper.nets import parts
from pitviper.nets.adtrack.head import Prediction
from pitviper.nets.adtrack.settings import ADTrackSettings
from pitviper.nets.boxes import Truth, box_overlaps, overlap_at_peak

LABEL_SIGMA = 0.625
"""Cells. Sharp enough that a peak's 3x3 cells hold over nine tenths of the label."""


def label_sum(settings: ADTrackSettings) -> float:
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


def gaussian_label(box: Tensor, cells: int, stride: int) -> Tensor:
    """(B, S, S) closeness of each cell to the box's centre."""
    distance = (parts.cell_centres(cells, stride, box.device) - box[:, :2, None]) / stride
    x, y = (-0.5 * (distance / LABEL_SIGMA) ** 2).exp().unbind(1)
    return y[:, :, None] * x[:, None, :]


def nearest_cell(closeness: Tensor) -> Tensor:
    """(B, S, S) 1 at each map's highest cell. The paper's max / sum passes 0.75 only on a label as sharp as this."""
    flat = closeness.flatten(1)
    return torch.zeros_like(flat).scatter(1, flat.argmax(1, keepdim=True), 1).view_as(closeness)


def adtrack_loss(predictions: list[Prediction], truth: Truth, settings: ADTrackSettings) -> tuple[Tensor, Tensor]:
    """The mean loss over the exits that ran, and each exit's mean overlap at its peak. The last exit gives r*."""
    box, present = truth.box[:, :, None, None], truth.present[:, None, None]
    cells, radius = predictions[0].logits.shape[-1], settings.exit_radius
    closeness = gaussian_label(truth.box, cells, settings.stride)
    label = present * (nearest_cell(closeness) if settings.exit_rule == "paper" else closeness)
    near = present * closeness / (closeness.sum((1, 2), keepdim=True) + 1e-6)
    final = peak_share(predictions[-1].logits.detach().sigmoid(), radius)

    losses, overlaps = [], []
    for logits, boxes, similarity in predictions:
        iou, giou = box_overlaps(boxes, box)
        score = F.binary_cross_entropy_with_logits(logits, label * iou.detach(), reduction="none").sum((1, 2))
        error = ((boxes - box).abs() / box[:, 2:].repeat(1, 2, 1, 1)).mean(1)
        regression = (near * (2 * (1 - giou) + 2 * error)).sum((1, 2))
        matching = parts.part_loss(similarity, truth, settings.stride)
        calibration = exit_loss(peak_share(logits.sigmoid(), radius), final, settings.tau)
        losses.append((0.5 * score + 1.5 * regression + 0.3 * matching + 0.5 * calibration).mean())
        overlaps.append(overlap_at_peak(iou, logits, truth.present))
    return torch.stack(losses).mean(), torch.stack(overlaps)
