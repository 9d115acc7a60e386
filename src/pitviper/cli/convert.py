"""`pitviper convert`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pitviper.cli import options
from pitviper.cli.console import progress, say
from pitviper.cli.options import SplitOption
from pitviper.cli.outputs import files_of
from pitviper.errors import InputError
from pitviper.labels import formats
from pitviper.labels.stills import data_set_files, write_data_set
from pitviper.labels.trackfile import read_tracks
from pitviper.media.addresses import live_address
from pitviper.media.frame import size_of
from pitviper.media.panels import as_shown
from pitviper.media.reader import END, read
from pitviper.outputs import HIDDEN, OutputFile, output_folder


def convert(
    tracks: Annotated[Path, Argument(help="A track file, as `track` writes it.")],
    to: Annotated[Literal["mot", "cvat", "yolo", "coco"], Option(case_sensitive=False)],
    out: Annotated[Path, Option(help="A file for mot and cvat; a new folder for yolo and coco.")],
    source: Annotated[Path | None, Option(help="The video or folder that was tracked. Only mot needs none.")] = None,
    thermal: Annotated[Path | None, Option(help="In place of --source, if thermal was tracked alone.")] = None,
    split: SplitOption = None,
    every: Annotated[int, Option(min=1, help="For yolo and coco: take one frame in this many.")] = 1,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a track as MOT text, CVAT XML, or a YOLO or COCO data set."""
    rows, as_stills = read_tracks(tracks), to in ("yolo", "coco")
    if out == Path("-"):
        raise InputError("--out must be a file or a folder")
    if every > 1 and not as_stills:
        raise InputError("--every is for yolo and coco")
    if source and thermal:
        raise InputError("--thermal is for a track of thermal alone, in place of --source: give one of them")
    inputs = files_of(tracks, source, thermal)
    if as_stills and not overwrite and any(not path.name.startswith(HIDDEN) for path in out.glob("*")):
        raise InputError(f"{out} is not empty: choose another --out, or replace the data set there with --overwrite")
    if to == "mot":
        with OutputFile(out, overwrite=overwrite, inputs=inputs) as output:
            formats.write_mot(rows, output.draft)
        return say(f"wrote {out}")
    if (recording := source or thermal) is None or live_address(recording):
        raise InputError(f"--to {to} needs the pictures: give the recording that was tracked as --source")
    with read(source, thermal=None if source else thermal, split=split) as video:
        first, count = next(video, None), video.index_at(END)
        if first is None or rows[-1].frame >= count:
            raise InputError(f"{recording} has no frame {rows[-1].frame}: is it the one that was tracked?")
        labels = formats.Labels(rows, size_of(as_shown(first)), count)
        for row in (rows[0], rows[-1]):
            video.seek(row.frame)
            if size_of(as_shown(next(video, first))) != labels.size:
                raise InputError(f"{recording} changes size by frame {row.frame}, and --to {to} needs one size")
        if beyond := [row.frame for row in rows if not row.lost and not labels.inside(row)]:
            size = "x".join(map(str, labels.size))
            raise InputError(f"the box in frame {beyond[0]} is outside {recording}, which starts at {size}")
        if to == "cvat":
            with OutputFile(out, overwrite=overwrite, inputs=inputs) as output:
                formats.write_cvat(labels, output.draft)
            return say(f"wrote {out}")
        total = len(labels.stills(every))
        with (
            output_folder(out, data_set_files, overwrite=overwrite, inputs=inputs) as draft,
            progress("picture", total) as advance,
        ):
            for count in write_data_set(to, labels, every, video, draft):
                advance(count, "")
    return say(f"wrote {total} labelled pictures to {out}")
