"""`pitviper align`."""

import math
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, TyperException

from pitviper.aligning import check_picture, estimate, grey
from pitviper.cli import options
from pitviper.cli.console import say
from pitviper.cli.options import files_of
from pitviper.errors import InputError
from pitviper.geometry import ImageArray, Pixels
from pitviper.media.alignment import AlignmentFile
from pitviper.media.frame import size_of
from pitviper.media.reader import Reader, read
from pitviper.outputs import OutputFile, claim_numbered
from pitviper.records import write_record

OPENING_SECONDS = 20
PICTURES = (".png", ".jpg", ".jpeg")


def align(
    source: Annotated[Path, Argument(help="The visible video, folder of images, or image.")],
    thermal: options.ThermalOption = None,
    out: Annotated[
        Path | None, Option(help="The alignment, as JSON.", show_default="the source's name + .alignment.json")
    ] = None,
    overlay: Annotated[
        Path | None, Option(help="A picture to check it by: .png or .jpg.", show_default="beside the alignment")
    ] = None,
    frames: Annotated[int, Option(min=1, max=32, help=f"Frames to use, of the first {OPENING_SECONDS} seconds.")] = 4,
    split: options.SplitOption = None,
    thermal_offset: options.ThermalOffsetOption = None,
    fps: options.FpsOption = None,
    thermal_fps: options.ThermalFpsOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Estimate where the thermal picture lies in the visible one, for `track --alignment`."""
    if thermal is None and split is None:
        raise InputError("align needs both cameras: give --thermal, or --split")
    if (out and out.suffix.lower() != ".json") or (overlay and overlay.suffix.lower() not in PICTURES):
        raise InputError("--out must end in .json, and --overlay in .png or .jpg")

    def claim(path: Path) -> OutputFile:
        return OutputFile(path, overwrite=overwrite, inputs=files_of(source, thermal))

    with ExitStack() as stack:
        reader = stack.enter_context(
            read(source, fps=fps, thermal=thermal, thermal_fps=thermal_fps, thermal_offset=thermal_offset, split=split)
        )
        saved = stack.enter_context(claim(out) if out else claim_numbered(source, "alignment", ".json", OutputFile))
        drawn = stack.enter_context(
            claim(overlay) if overlay else claim_numbered(saved.path, "overlay", ".png", OutputFile, saved.path.parent)
        )
        pairs = _spread(reader, frames)
        greys = [(grey(image, False), grey(thermal_image, True)) for image, thermal_image in pairs]
        found, (image, thermal_image) = estimate(greys), pairs[len(pairs) // 2]
        rows, sure = found.matrix.round(10).tolist(), found.problem is None
        record = AlignmentFile(
            homography=rows, visible_size=size_of(image), thermal_size=size_of(thermal_image), sure=sure
        )
        write_record(saved.draft, record)
        check_picture(image, thermal_image, found.matrix).save(drawn.draft)
        if not sure:
            saved.spare_earlier("unsure")
            drawn.spare_earlier("unsure")
    out, overlay = saved.path, drawn.path
    if found.problem:
        raise TyperException(
            f"unsure: {found.problem}. Look at {overlay} before you use {out}; "
            "more --frames, a scene with more edges, or matching points may do better"
        )
    (a, b, _), (c, d, _), _ = found.matrix
    shape = f"scale {abs(a * d - b * c) ** 0.5:.3f}, turn {math.degrees(math.atan2(c - b, a + d)):.1f} degrees"
    say(f"aligned: {shape}; {found.inliers} of {found.blocks} parts agree; wrote {out} and {overlay}")


def _spread(reader: Reader, count: int) -> list[tuple[Pixels, ImageArray]]:
    """Up to `count` pairs of one size, spread evenly over the first seconds. Few are in memory at a time."""
    both = ((one.image, one.thermal) for one in reader if one.image is not None and one.thermal is not None)
    kept, step = list[tuple[Pixels, ImageArray]](), 1
    for number, pair in enumerate(islice(both, max(count, round(OPENING_SECONDS * reader.fps)))):
        if number % step == 0 and (not kept or list(map(size_of, pair)) == list(map(size_of, kept[0]))):
            kept.append(pair)
        if len(kept) > 2 * count:
            kept, step = kept[::2], 2 * step
    if not kept:
        raise InputError("no frame has both a visible and a thermal picture")
    return [kept[index] for index in np.unique(np.linspace(0, len(kept) - 1, count).round().astype(int))]
