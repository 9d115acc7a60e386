"""One check: SAM looks for a target in one region, and gives a verdict.

It changes no state, so any thread can run it.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from pitviper.backends.sam.config import Config
from pitviper.backends.sam.segmenter import Memory, Segment, Segmenter
from pitviper.geometry import Box, Pixels, Region, box_around, centre, iou, side
from pitviper.homography import Size
from pitviper.media.scene import Modality


class Outcome(Enum):
    FOUND = auto()
    """SAM is sure enough to overrule the fast model."""
    AGREED = auto()
    """SAM is less sure, but sees the target where the fast model does."""
    PROMPTED = auto()
    """SAM has been shown the target. Nothing was checked."""
    FAILED = auto()


@dataclass(frozen=True, eq=False)
class Check:
    """All that a check needs, as it was in the frame that it looks at."""

    modality: Modality
    region: Region
    crop: Pixels
    expected: Box
    fast: Box | None = None
    """The fast model's box, unless the target is lost."""
    memories: tuple[Memory, ...] = ()
    """With none, `expected` is the prompt."""
    margins: tuple[float, float] = (1, 1)
    """A box's width and height over its mask's."""
    usual_presence: float = 0.0
    continuing: bool = False
    """`expected` is where the track leads, and the target was seen a moment ago."""
    seconded: bool = False
    """The fast model is sure that the target is in `expected`."""
    verified: Box | None = None
    """It has the size that the target had when it was last in full view."""
    sweep: bool = False
    """The region is wide, because nothing says just where the target is."""


class Verdict(NamedTuple):
    outcome: Outcome
    segment: Segment | None = None
    box: Box | None = None
    """The segment's, with the margins."""
    memory: Memory | None = None


def region_around(box: Box, context: float, least_span: float, size: Size, crop_size: int) -> Region:
    """It holds the longer side with room to spare, and slides inside the picture: masks run out into padding."""
    span = max(context * math.sqrt(box.w * box.h), 1.6 * max(box.w, box.h), least_span)

    def slid(middle: float, length: int) -> float:
        return min(max(middle, span / 2), length - span / 2) if span < length else length / 2

    x, y = centre(box)
    return Region(slid(x, size[0]), slid(y, size[1]), span, crop_size)


def size_change(first: Box, second: Box) -> float:
    ratio = side(first.w, first.h) / side(second.w, second.h)
    return max(ratio, 1 / ratio)


def run_check(check: Check, sam: Segmenter, config: Config) -> Verdict:
    return _from_memory(check, sam, config) if check.memories else _prompt(check, sam, config)


def _prompt(check: Check, sam: Segmenter, config: Config) -> Verdict:
    """Show SAM the target, by its box."""
    segments = sam.from_box(check.crop, check.region, check.expected)
    best = max(segments, key=lambda one: float(iou(one.box, check.expected)) + one.quality / 2, default=None)
    if best is None or min(best.quality, float(iou(best.box, check.expected))) < config.least_prompt_iou:
        return Verdict(Outcome.FAILED)
    return Verdict(Outcome.PROMPTED, best, check.expected, sam.memorise(best, prompted=True))


def _from_memory(check: Check, sam: Segmenter, config: Config) -> Verdict:
    """Have SAM find the target from its memories."""

    def box_of(segment: Segment) -> Box:
        return box_around(*centre(segment.box), segment.box.w * check.margins[0], segment.box.h * check.margins[1])

    segments = sam.from_memory(check.crop, check.region, check.memories)
    if not segments:
        return Verdict(Outcome.FAILED)
    best = max(segments, key=lambda one: one.quality + config.motion_weight * float(iou(box_of(one), check.expected)))
    box = box_of(best)

    overlap = iou(box, check.expected)
    needed = max(config.overruling_share * check.usual_presence, config.overruling_presence)
    if check.continuing and overlap > config.continuing_iou:
        needed = config.continuing_share * check.usual_presence
    elif check.seconded and overlap > config.agreeing_iou:
        needed = config.seconded_share * check.usual_presence
    sure = best.presence > needed
    change = min(size_change(box, check.expected), size_change(box, check.verified or check.expected))
    fits = change < config.most_size_change
    agrees = check.fast is not None and iou(box, check.fast) > config.agreeing_iou
    if sure and fits and best.quality > config.least_quality:
        outcome = Outcome.FOUND
    elif agrees and best.presence > config.agreeing_presence:
        outcome = Outcome.AGREED
    else:
        return Verdict(Outcome.FAILED, best, box)
    return Verdict(outcome, best, box, sam.memorise(best) if best.quality > config.least_quality else None)
