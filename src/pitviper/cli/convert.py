"""`pitviper convert`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, TyperException

from pitviper.cli.console import progress, say
from pitviper.cli.outputs import check_outputs, files_of, make_folder
from pitviper.errors import InputError
from pitviper.exports import formats
from pitviper.exports.stills import write_stills
from pitviper.media.addresses import live_address
from pitviper.media.frame import size_of
from pitviper.media.reader import read
from pitviper.tracking.trackfile import read_tracks


def convert(
    tracks: Annotated[Path, Argument(help="A track file, as `track` writes it.")],
    to: Annotated[Literal["mot", "cvat", "yolo", "coco"], Option(case_sensitive=False)],
    out: Annotated[Path, Option(help="A file for mot and cvat; a new folder for yolo and coco.")],
    source: Annotated[Path | None, Option(help="The video or folder that was tracked. Only mot needs none.")] = None,
    every: Annotated[int, Option(min=1, help="For yolo and coco: take one frame in this many.")] = 1,
) -> None:
    """Write a track as MOT text, CVAT XML, or a YOLO or COCO data set."""
    rows, as_stills = read_tracks(tracks), to in ("yolo", "coco")
    if every > 1 and not as_stills:
        raise InputError("--every is for yolo and coco")
    if as_stills and out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty: choose another --out")
    if not as_stills:
        check_outputs([out], files_of(tracks, source))
    if to == "mot":
        formats.write_mot(rows, out)
        return say(f"wrote {out}")
    if source is None or live_address(source):
        raise InputError(f"--to {to} needs the pictures: give the recording that was tracked as --source")
    with read(source) as video:
        first = next(video, None)
        if first is None or first.image is None or rows[-1].frame >= (video.count or 2**31):
            raise InputError(f"{source} has no frame {rows[-1].frame}: is it the one that was tracked?")
        labels = formats.Labels(rows, size_of(first.image), video.count or rows[-1].frame + 1)
        if to == "cvat":
            formats.write_cvat(labels, out)
            return say(f"wrote {out}")
        make_folder(out)
        (formats.write_yolo if to == "yolo" else formats.write_coco)(labels, every, out)
        frames = list(labels.stills(every))
        try:
            with progress("picture", len(frames)) as advance:
                for count in write_stills(video, frames, labels.size, out / "images/train"):
                    advance(count, "")
        except InputError as error:
            raise TyperException(f"{error}; {out} lacks the pictures from there on") from error
    return say(f"wrote {len(frames)} labelled pictures to {out}")
