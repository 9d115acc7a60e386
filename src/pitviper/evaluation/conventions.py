"""The rules by which each benchmark's toolkit scores a track, frame by frame. docs/benchmarks.md compares them.

N counts the rows of the truth.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, warn
from pitviper.evaluation.metrics import IOU_THRESHOLDS, centre_offsets, scored_iou
from pitviper.evaluation.results import Track
from pitviper.geometry import Floats, Indices, has_size
from pitviper.tables import empty_row


@dataclass(frozen=True)
class Convention:
    name: str
    summary: str
    first: Literal["truth", "result", "dropped"] = "truth"
    """What stands for the first frame's result."""
    repair: bool = False
    """A result without a size takes the one before it."""
    invalid: Literal["scored", "dropped", "split"] = "scored"
    """`dropped` leaves out NaN truth. `split` makes truth with a number not above 0 a hit for precision only."""
    hidden: Literal["scored", "dropped", "missed"] = "scored"
    """Frames that the benchmark flags as absent."""
    both_truths: bool = False
    """Each frame takes the better of the visible and the thermal truth."""
    rounded: bool = False
    clipped: bool = False
    """Boxes are cut to the picture."""
    pooled: bool = False
    """Frames weigh alike, not sequences."""
    drop_zero: bool = False
    """A sequence whose curve is all zero is left out of that curve's mean."""
    pixels: int = 20
    """Where precision is read."""
    strict: bool = False
    """An error must be under a threshold, not at most it."""
    area: Literal["mean", "trapezoid", "exact"] = "mean"
    """How success sums its curve. The exact area is the mean IoU."""
    matlab: bool = False
    """The IoU thresholds are rounded as MATLAB's are, not as NumPy's."""
    cuts: Literal["never", "results", "either"] = "never"
    """If the results and the truth differ in length: which of them may be cut to the shorter one."""


_OTB = Convention(
    "otb",
    "the MATLAB toolkits of OTB, UAV123, DTB70 and UAVDT: frames without a box count, as hits for precision only",
    repair=True,
    invalid="split",
    drop_zero=True,
    matlab=True,
)
_GTOT = Convention(
    "gtot",
    "GTOT's: the better of both truths, frames pooled, precision under 5 pixels, success as a trapezoid area",
    first="result",
    both_truths=True,
    pooled=True,
    pixels=5,
    strict=True,
    area="trapezoid",
    matlab=True,
    cuts="results",
)
_LASHER = replace(_OTB, name="lasher", summary="LasHeR's: as otb, with long results cut", cuts="results")
_VTUAV = Convention(
    "vtuav",
    "VTUAV's: the better of both truths, on every tenth frame",
    first="result",
    both_truths=True,
    matlab=True,
    cuts="results",
)

CONVENTIONS = {
    one.name: one
    for one in (
        _OTB,
        Convention("drop-absent", "frames without a box are left out, as the got10k toolkit does", invalid="dropped"),
        replace(_LASHER, name="lasot", summary="LaSOT's: as otb, with absent frames as misses", hidden="missed"),
        Convention(
            "got10k",
            "GOT-10k's: frames pooled, less the first and the covered ones; success is the average overlap",
            first="dropped",
            invalid="dropped",
            hidden="dropped",
            clipped=True,
            pooled=True,
            area="exact",
        ),
        _GTOT,
        replace(
            _GTOT,
            name="gtot-rounded",
            summary="as gtot, on whole pixels, as the rgbt toolkit does",
            rounded=True,
            matlab=False,
        ),
        Convention("rgbt210", "RGBT210's, as in the rgbt toolkit: on whole pixels", rounded=True, cuts="either"),
        replace(
            _VTUAV,
            name="rgbt234",
            summary="RGBT234's, as in the rgbt toolkit: the better of both truths, on whole pixels",
            rounded=True,
            matlab=False,
            cuts="either",
        ),
        _LASHER,
        replace(
            _LASHER,
            name="lasher-rounded",
            summary="as lasher, on whole pixels and with every sequence, as the rgbt toolkit does",
            rounded=True,
            drop_zero=False,
            matlab=False,
        ),
        _VTUAV,
    )
}


def find_convention(name: str) -> Convention:
    if (found := CONVENTIONS.get(name.strip().lower().replace("_", "-"))) is None:
        raise InputError(f"--convention must be one of {', '.join(CONVENTIONS)}, not {name}")
    return found


NORMALISED_THRESHOLDS = np.linspace(0, 0.5, 51)
NORMALISED_LIMIT = 0.2
MATLAB_THRESHOLDS = np.concatenate([0.05 * np.arange(11), 1 - 0.05 * np.arange(9, -1, -1)])
"""MATLAB computes 0:0.05:1 from both ends. The rounding matters: whole-pixel boxes often tie with a threshold."""


class FrameErrors(NamedTuple):
    """The errors of each frame that is scored. A miss has IoU 0 and infinite errors."""

    ious: Floats
    pixels: Floats
    normalised: Floats


def pixel_thresholds(convention: Convention) -> Floats:
    return np.linspace(0, 25 if convention.pixels < 10 else 50, 51)


def frame_numbers(track: Track, sequence: Sequence) -> Indices:
    """The frame of the sequence that each of the track's rows is for. A frame column may count from any number."""
    count, given = len(track.boxes), track.frames
    if sequence.numbers is None and count in (len(sequence.truth), sequence.length):
        steps = sequence.frame_numbers if count == len(sequence.truth) else np.arange(count)
        if given is None or (not track.from_zero and (np.diff(given) == 1).all()):
            return steps
        if np.array_equal(given - (sequence.first if track.from_zero else given[0]), steps):
            return steps
    if given is None:
        return np.arange(count)
    start = sequence.frame_numbers[sequence.present.argmax()]
    if track.from_zero or given[0] in (0, start):
        return given
    if np.array_equal(given, np.arange(count) + 1):
        return given - 1
    raise InputError(
        f"{track.file} numbers its rows from frame {given[0]} to {given[-1]}, and {sequence.name} has frames "
        f"{start} to {sequence.length - 1}: count from 0, or give a row for every frame"
    )


def on_truth_rows(track: Track, sequence: Sequence, convention: Convention) -> Track:
    """The track's rows that have truth. There are fewer than N only where the convention cuts the truth."""
    frames, wanted = frame_numbers(track, sequence), sequence.frame_numbers
    count = int(frames[-1]) + 1
    short = count <= wanted[-1]
    if short or (count > sequence.length and (track.frames is None or sequence.numbers is None)):
        extent = f"has {count} rows" if track.frames is None else f"has rows for {count} frames"
        lengths = f"{track.file} {extent}, and {sequence.name} has {sequence.length} frames"
        if short and track.file.suffix.lower() != ".mat" and (line := empty_row(track.file)):
            raise InputError(f"{lengths}; line {line} is empty: write NaN,NaN,NaN,NaN for a frame without a box")
        if convention.cuts == "never" or (short and convention.cuts == "results"):
            raise InputError(lengths + (": is the first frame's box missing?" if count == wanted[-1] else ""))
        warn(f"{lengths}: as {convention.name} does, only the first {min(count, sequence.length)} are scored")
    wanted = wanted[wanted < count]
    rows = np.searchsorted(frames, wanted)
    given = frames[rows] == wanted
    boxes = np.where(given[:, None], track.boxes[rows], np.nan)
    scores = None if track.scores is None else np.where(given, track.scores[rows], np.nan)
    return track._replace(boxes=boxes, scores=scores, frames=wanted, from_zero=True)


def frame_errors(track: Track, sequence: Sequence, convention: Convention) -> FrameErrors:
    count = len(track.boxes)
    truths = [sequence.truth[:count]]
    if convention.both_truths and sequence.thermal_truth is not None:
        truths.append(sequence.thermal_truth[:count])
    truth, hidden = truths[0], np.zeros(count, bool) if sequence.hidden is None else sequence.hidden[:count]
    boxes = _as_scored(track, truth, convention)
    if convention.clipped and sequence.size:
        boxes, truths = _clipped(boxes, sequence.size), [_clipped(one, sequence.size) for one in truths]

    ious = np.max([scored_iou(boxes, one) for one in truths], 0)
    with np.errstate(all="ignore"):
        offsets = [centre_offsets(boxes, one) for one in truths]
        relative: list[Floats] = [offset / one[:, 2:] for offset, one in zip(offsets, truths, strict=True)]
        pixels, normalised = _least_length(offsets), _least_length(relative)
    if convention.invalid == "split":
        invalid = ~(truth > 0).all(1)
        ious[invalid], pixels[invalid], normalised[invalid] = 0, -1, -1
    if convention.hidden == "missed":
        ious[hidden], pixels[hidden], normalised[hidden] = 0, np.inf, np.inf

    counted = ~(hidden & (convention.hidden == "dropped"))
    counted &= ~(np.isnan(truth).any(1) & (convention.invalid == "dropped"))
    counted[0] &= convention.first != "dropped"
    return FrameErrors(ious[counted], pixels[counted], normalised[counted])


def _as_scored(track: Track, truth: Floats, convention: Convention) -> Floats:
    boxes = track.boxes.round() if convention.rounded else track.boxes.copy()
    if convention.rounded and track.corners:
        boxes[:, 2:] = (track.boxes[:, :2] + track.boxes[:, 2:]).round() - boxes[:, :2]
    if convention.repair:
        kept = has_size(boxes) | np.isnan(truth).any(1)
        boxes = boxes[np.maximum.accumulate(np.arange(len(boxes)) * kept)]
    if convention.first == "truth":
        boxes[0] = truth[0]
    return boxes


def _clipped(boxes: Floats, size: tuple[float, ...]) -> Floats:
    """As got10k clips: a box over the left or top edge is moved in, and one over the right or bottom is cut."""
    corner = boxes[:, :2].clip(0, size)
    return np.hstack([corner, boxes[:, 2:].clip(0, size - corner)])


def _least_length(offsets: list[Floats]) -> Floats:
    lengths = np.sqrt(np.square(offsets).sum(2))
    return np.asarray(np.where(np.isnan(lengths), np.inf, lengths).min(0))


def threshold_curves(errors: FrameErrors, convention: Convention) -> tuple[Floats, Floats, Floats]:
    """The curves of precision, normalised precision and success: the share of frames that pass each threshold."""

    def within(values: Floats, thresholds: Floats, strict: bool = False) -> Floats:
        return np.searchsorted(np.sort(values), thresholds, "left" if strict else "right") / max(1, len(values))

    return (
        within(errors.pixels, pixel_thresholds(convention), convention.strict),
        within(errors.normalised, NORMALISED_THRESHOLDS),
        within(-errors.ious, -(MATLAB_THRESHOLDS if convention.matlab else IOU_THRESHOLDS), strict=True),
    )
