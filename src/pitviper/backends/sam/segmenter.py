"""Runs SAM 2.1 on a square region of a frame: from a prompt or from its memory of a target, to candidate masks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto
from PIL import Image
from safetensors import safe_open

from pitviper.backends.sam import graphs
from pitviper.geometry import Box, Flags, Floats, Pixels, Point, Region
from pitviper.homography import Size
from pitviper.runtime.graphs import Graph, Tensors

CROP_SIZE = 160
CLICK_CROP_SIZE = 384
"""A single point needs a finer grid of tokens than a box or a memory does."""
RECENT_MEMORIES = 5
PROMPTED_SLOT = 6
LEAST_PART = 0.2
"""A detached part of a mask counts if it has this share of the largest part's area."""
PADDING, OFF_TARGET, ON_TARGET, TOP_LEFT, BOTTOM_RIGHT = range(-1, 4)
"""SAM's labels for the points of a prompt."""


class Click(NamedTuple):
    point: Point
    on_target: bool = True


@dataclass(frozen=True, eq=False)
class Segment:
    """One candidate mask."""

    region: Region
    logits: Floats
    """Over the region's crop. Positive on the target."""
    box: Box
    """The mask's extent, in the frame."""
    quality: float
    """SAM's estimate of the mask's IoU with the true one."""
    presence: float
    """SAM's logit that the target is in the crop at all."""
    pointer: Floats
    features: Floats

    def mask(self, size: Size) -> Flags:
        """(H, W), over a frame of this width and height."""
        whole, (x, y, w, h) = np.zeros(size[::-1], bool), self.box
        left, top = max(0, math.floor(x)), max(0, math.floor(y))
        right, bottom = min(size[0], math.ceil(x + w)), min(size[1], math.ceil(y + h))
        if right > left and bottom > top:
            x, y, w, h = self.region.to_crop(Box(left, top, right - left, bottom - top))
            part = Image.fromarray(self.logits).transform(
                (right - left, bottom - top), Image.Transform.EXTENT, (x, y, x + w, y + h), Image.Resampling.BILINEAR
            )
            whole[top:bottom, left:right] = np.asarray(part) > 0
        return whole


class Memory(NamedTuple):
    features: Floats
    pointer: Floats


@cache
def load_segmenter(weights: Path, threads: int) -> "Segmenter":
    return Segmenter(weights, threads)


class Segmenter:
    """Holds nothing of any target, so it is shared, also between threads."""

    click_size = CLICK_CROP_SIZE

    def __init__(self, weights: Path, threads: int = 1, int8: bool = True, size: int = CROP_SIZE) -> None:
        self.size, self._weights, self._threads, self._int8 = size, weights, threads, int8
        self.image_encoder = self._load(graphs.image_encoder, size, int8)
        self.memory_attention = self._load(graphs.memory_attention, size, int8)
        self.mask_decoder = self._load(graphs.mask_decoder, size)
        self.memory_encoder = self._load(graphs.memory_encoder, size, int8)

    def _load(self, build: Callable[..., ModelProto], *settings: int) -> Graph:
        with safe_open(self._weights, "numpy") as file:
            return Graph(build(file.get_tensor, *settings).SerializeToString(), self._threads)

    @cached_property
    def _click_graphs(self) -> tuple[Graph, Graph]:
        encoder = self._load(graphs.image_encoder, self.click_size, self._int8)
        return encoder, self._load(graphs.mask_decoder, self.click_size)

    def from_box(self, crop: Pixels, region: Region, box: Box) -> list[Segment]:
        image = self.image_encoder({"crop": crop})
        corners = {TOP_LEFT: Point(box.x, box.y), BOTTOM_RIGHT: Point(box.x + box.w, box.y + box.h)}
        return _decode(self.mask_decoder, image, image["without_memory"], region, list(corners.items()))

    def from_clicks(self, crop: Pixels, region: Region, clicks: Sequence[Click]) -> list[Segment]:
        """The crop is `click_size` wide."""
        encoder, decoder = self._click_graphs
        image = encoder({"crop": crop})
        prompt = [(ON_TARGET if click.on_target else OFF_TARGET, click.point) for click in clicks]
        return _decode(decoder, image, image["without_memory"], region, prompt)

    def from_memory(self, crop: Pixels, region: Region, memories: Sequence[Memory]) -> list[Segment]:
        """`memories` are the prompted one, and then the recent ones, the newest first."""
        image, count = self.image_encoder({"crop": crop}), len(memories) - 1
        known = {
            "features": image["features"],
            "memories": np.stack([memory.features for memory in memories]),
            "slots": np.array([PROMPTED_SLOT, *range(count)], np.int64),
            "pointers": np.stack([memory.pointer for memory in memories]),
            "ages": np.array([count + 1, *range(1, count + 1)], np.float32),
        }
        conditioned = self.memory_attention(known)["conditioned"]
        return _decode(self.mask_decoder, image, conditioned, region, [(PADDING, Point())])

    def memorise(self, segment: Segment, prompted: bool = False) -> Memory:
        """The mask of a prompted frame is remembered as certain."""
        mask = segment.logits > 0 if prompted else 0.5 + 0.5 * np.tanh(segment.logits / 2)
        encoded = self.memory_encoder({"features": segment.features, "mask": mask.astype(np.float32)})
        return Memory(encoded["memory"], segment.pointer)


def _decode(
    decoder: Graph, image: Tensors, conditioned: Floats, region: Region, prompt: list[tuple[int, Point]]
) -> list[Segment]:
    """The masks that are not empty. Mask 0 is SAM's answer to several points, and is left out for one."""
    labels, points = zip(*prompt, (PADDING, Point()), strict=True)
    shares = (np.array([(one.x - region.x, one.y - region.y) for one in points]) / region.span + 0.5).astype(np.float32)
    found = decoder({**image, "conditioned": conditioned, "points": shares, "labels": np.array(labels, np.int64)})
    segments = []
    for number in range(0 if len(prompt) > 1 else 1, graphs.MASKS):
        logits = np.array(Image.fromarray(found["masks"][number]).resize((region.size,) * 2, Image.Resampling.BILINEAR))
        if extent := _main_extent(logits):
            quality, presence = float(found["quality"][number]), float(found["presence"][0])
            box, pointer = region.to_frame(extent), found["pointers"][number]
            segments.append(Segment(region, logits, box, quality, presence, pointer, image["features"]))
    return segments


def _main_extent(logits: Floats) -> Box | None:
    """The extent of a mask, less small parts that lie apart from the rest. Those are also erased from `logits`."""
    if logits.max() <= 0:
        return None
    for lines in (logits, logits.T):
        areas = (lines > 0).sum(1)
        parts = np.cumsum(areas == 0)  # a stretch of lines without a gap shares one number
        part_areas = np.bincount(parts, areas)
        stray = (areas > 0) & (part_areas[parts] < LEAST_PART * part_areas.max())
        lines[stray] = -np.abs(lines[stray])
    rows, columns = np.flatnonzero((logits > 0).any(1)).tolist(), np.flatnonzero((logits > 0).any(0)).tolist()
    return Box(columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0])
