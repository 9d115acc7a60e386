"""HiFT's loss (supplement, Eq. 8). B is the batch and S the side of the score map."""

from torch import Tensor
from torch.nn import functional as F

from pitviper.nets.boxes import box_overlaps
from pitviper.nets.hift.heads import Prediction
from pitviper.nets.hift.labels import NEGATIVE, POSITIVE, Grid, Labels, decode_boxes

LAMBDAS = 1.0, 1.0, 2.4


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
    iou, _ = box_overlaps(decode_boxes(loc, grid), decode_boxes(label, grid))
    return _weighted_mean(1 - iou, mask)


def overall_loss(prediction: Prediction, labels: Labels, grid: Grid) -> Tensor:
    """Eq. 8."""
    return (
        LAMBDAS[0] * area_loss(prediction.cls1, labels.cls1)
        + LAMBDAS[1] * closeness_loss(prediction.cls2, labels.cls2)
        + LAMBDAS[2] * box_loss(prediction.loc, labels.loc, labels.mask, grid)
    )
