"""The rules by which each benchmark's toolkit turns boxes into scores. docs/evaluation.md compares them."""

from dataclasses import dataclass, replace
from typing import Literal

from pitviper.errors import InputError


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
    """How success sums its curve. The exact area is the mean overlap."""
    matlab: bool = False
    """The overlap thresholds are rounded as MATLAB's are, not as NumPy's."""
    cuts: Literal["never", "results", "either"] = "never"
    """Which may be cut to the other's length."""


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
