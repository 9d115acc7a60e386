"""Checks a model folder's ONNX graphs on sample pairs, against PyTorch and against the ground truth."""

from typing import NamedTuple

import numpy as np
import torch

from pitviper.demo import flight
from pitviper.geometry import Box, Floats, Region, box_around, centre, iou, side
from pitviper.nets.hift import HiFT
from pitviper.nets.weights import Network, Settings
from pitviper.runtime.graphs import Exit, Graphs, Tensors, template_feed
from pitviper.training.batches import stacked
from pitviper.training.pairs import Sample


class Agreement(NamedTuple):
    """Means over pairs and exits: the score maps' largest difference, and the IoU of the boxes at the peak."""

    scores: float
    iou: float

    def holds(self, precision: str) -> bool:
        return self.scores <= LEAST[precision].scores and self.iou >= LEAST[precision].iou

    def __str__(self) -> str:
        return (
            f"scores differ from PyTorch's by {self.scores:.2g}, and boxes match its own with an IoU of {self.iou:.4f}"
        )


LEAST = {"float32": Agreement(0.001, 0.995), "float16": Agreement(0.02, 0.98), "int8": Agreement(0.15, 0.85)}


def templates_of(graphs: Graphs, sample: Sample) -> Tensors:
    fixed, updated = (
        [graphs.embed(crop, box) for crop in crops]
        for crops, box in zip(sample.templates, sample.template_boxes, strict=True)
    )
    return template_feed(fixed, updated)


def agreement(network: Network, graphs: Graphs, samples: list[Sample]) -> Agreement:
    rows, narrow = [], network.settings.narrow_size
    for one in samples + [one.narrowed(narrow) for one in samples if narrow]:
        exits = list(graphs.exits(one.search, templates_of(graphs, one)))
        for wanted, given in zip(_exits(network, one, len(exits)), exits, strict=True):
            boxes = (_box_at_peak(found, wanted.scores) for found in (wanted, given))
            rows.append((np.abs(wanted.scores - given.scores).max(), iou(*boxes)))
    return Agreement(*np.mean(rows, axis=0).tolist())


def mean_iou(graphs: Graphs, samples: list[Sample]) -> float:
    """The mean IoU with the ground truth, at the last exit."""
    found = ((one.box, [*graphs.exits(one.search, templates_of(graphs, one))][-1]) for one in samples if one.present)
    return float(np.mean([iou(truth, _box_at_peak(last, last.scores)) for truth, last in found]))


def flown(settings: Settings) -> list[list[Sample]]:
    """Pairs from the demo flight, for when there is no footage. The lists are as `batches.fixed_samples` gives."""
    frames, crops = list(flight.fly(13))[::4], []
    for (image, box), size in zip(frames, [settings.template_size] + [settings.search_size] * 3, strict=True):
        region = Region(*centre(frames[0][1]), side(*box[2:]) * size / settings.target_side, size)
        crop = region.crop(image)
        crops.append((np.stack([crop, crop[..., [2, 2, 2]]]), region.to_crop(box)))
    (template, first), *searches = crops
    return [
        [Sample((template[:n],) * 2, (first, first), search[:n], box, True, [True] * n) for search, box in searches]
        for n in range(1, settings.cameras + 1)
    ]


@torch.no_grad()
def _exits(network: Network, sample: Sample, stages: int) -> list[Exit]:
    crops, boxes, search, *_ = stacked([sample])
    network.eval()
    if isinstance(network, HiFT):
        found = [network.search(search[0], network.embed_template(crops[0, 0], boxes[0]))[:2]]
    else:
        found = [(one.logits.sigmoid(), one.boxes) for one in network(crops, boxes, search, stages)]
    return [Exit(scores[0].numpy(), boxes[0].numpy(), 0) for scores, boxes in found]


def _box_at_peak(found: Exit, scores: Floats) -> Box:
    return box_around(*found.boxes.reshape(4, -1)[:, scores.argmax()].tolist())
