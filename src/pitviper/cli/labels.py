"""`pitviper hift-labels`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pitviper.cli import options
from pitviper.cli.boxes import parse_box
from pitviper.cli.console import say
from pitviper.cli.extras import extra
from pitviper.errors import InputError
from pitviper.geometry import box_around
from pitviper.outputs import OutputFile
from pitviper.tracking.inputs import as_box

SUFFIXES = ".png", ".pdf", ".svg"


def hift_labels(
    out: Annotated[Path, Option(help=f"The picture to write: {', '.join(SUFFIXES)}.")] = Path("hift-labels.png"),
    box: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="The target, in pixels of the search crop.", show_default="near its middle"),
    ] = None,
    network: Annotated[str, Option(help="hift or hift-paper.")] = "hift-paper",
    changes: options.ChangesOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Draw HiFT's three label maps, with their rectangles and circles."""
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"--out must end in one of {', '.join(SUFFIXES)}, not {out.name}")
    with extra("train", "hift-labels"):
        from pitviper.analysis.label_figure import draw_labels
        from pitviper.cli.settings import as_hift, find_origin

    settings = as_hift(find_origin(None, network, changes or []).settings)
    size, side = settings.search_size, settings.target_side
    target = box_around(0.51 * size, 0.48 * size, 1.2 * side, 0.95 * side)
    if box is not None:
        target = as_box(parse_box(box), size, size)
    with OutputFile(out, overwrite=overwrite) as output:
        draw_labels(target, settings, output.draft)
    say(f"wrote {out}")
