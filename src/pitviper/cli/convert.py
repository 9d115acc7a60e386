"""`pitviper convert`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Option

from pitviper.cli import options
from pitviper.cli.console import progress, say
from pitviper.cli.options import files_of
from pitviper.errors import InputError, counted_as, warn
from pitviper.labels import formats
from pitviper.labels.masks import read_masks
from pitviper.labels.trackfile import read_tracks
from pitviper.labels.tracks import Tracks
from pitviper.media.frame import size_of
from pitviper.media.live import live_address
from pitviper.media.panels import as_shown
from pitviper.media.reader import END, Reader, read, stored_scale
from pitviper.outputs import HIDDEN, OutputFile, output_folder


def convert(
    tracks: Annotated[Path, Argument(help="A track file, as `track` writes it.")],
    to: Annotated[Literal["mot", "cvat", "yolo", "coco"], Option(case_sensitive=False)],
    out: Annotated[Path, Option(help="A file for mot and cvat; a new folder for yolo and coco.")],
    source: Annotated[Path | None, Option(help="The video or folder that was tracked. Only mot needs none.")] = None,
    thermal: Annotated[Path | None, Option(help="In place of --source, if thermal was tracked alone.")] = None,
    split: options.SplitOption = None,
    masks: Annotated[
        Path | None, Option(metavar="FILE", help="For yolo and coco: the masks that `track` saved.")
    ] = None,
    every: Annotated[int, Option(min=1, help="For yolo and coco: take one frame in this many.")] = 1,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a track as MOT text, CVAT XML, or a YOLO or COCO data set."""
    if out == Path("-"):
        raise InputError("--out must be a file or a folder")
    if (every > 1 or masks) and to in ("mot", "cvat"):
        raise InputError(f"{'--masks' if masks else '--every'} is for yolo and coco")
    if source and thermal:
        raise InputError("--thermal is for a track of thermal alone, in place of --source: give one of them")
    rows, inputs = read_tracks(tracks), files_of(tracks, masks, source, thermal)
    if to == "mot":
        with OutputFile(out, overwrite=overwrite, inputs=inputs) as output:
            formats.write_mot(rows, output.draft)
        return say(f"wrote {out}")
    if (recording := source or thermal) is None or live_address(recording):
        raise InputError(f"--to {to} needs the pictures: give the recording that was tracked as --source")
    with read(source, thermal=thermal, split=split) as video:
        if to == "cvat":
            with OutputFile(out, overwrite=overwrite, inputs=inputs) as output:
                formats.write_cvat(_fitted(rows, video, recording), output.draft)
            return say(f"wrote {out}")
        if not overwrite and any(not path.name.startswith(HIDDEN) for path in out.glob("*")):
            raise InputError(f"{out} is not empty: choose another --out, or replace a data set there with --overwrite")
        labels, written = _fitted(rows, video, recording), 0
        if masks:
            labels = _with_masks(labels, masks, every, whole_frames=to == "yolo")
        with (
            output_folder(out, formats.data_set_files, overwrite=overwrite, inputs=inputs) as draft,
            progress("picture", labels.count_stills(every)) as advance,
        ):
            for written in formats.write_data_set(to, labels, every, video, draft):
                advance(written, "")
    return say(f"wrote {written} labelled pictures to {out}")


def _with_masks(labels: formats.Labels, path: Path, every: int, whole_frames: bool) -> formats.Labels:
    """With `whole_frames`, a frame in which a target has no mask is left out, as if that target were lost."""
    tracks = replace(labels.tracks, masks=read_masks(path))
    if not (masked := tracks.masked).any():
        raise InputError(f"{path} has no mask for any row of the track file: are they from the same run?")
    if other := next((mask.size for mask in tracks.masks.values() if mask.size != labels.size), None):
        width, height = labels.size
        raise InputError(f"{path} is for pictures of {other[0]}x{other[1]}, and the source's are {width}x{height}")
    stills = labels._replace(tracks=tracks).stills(every)
    if lacking := len(np.unique(stills.frames[~stills.masked])):
        outcome = "such frames are left out" if whole_frames else "it has only its box there"
        warn(f"a target has no mask in {counted_as(lacking, 'frame')}: {outcome}")
    if whole_frames:
        tracks = replace(tracks, table=tracks.table.copy())
        tracks.lost[~masked] = True
    return labels._replace(tracks=tracks)


def _fitted(tracks: Tracks, video: Reader, name: Path) -> formats.Labels:
    """A video that the tracks cannot be of is refused."""
    first, count, last = next(video, None), video.index_at(END), int(tracks.frames[-1])
    if first is None or last >= count:
        raise InputError(f"{name} has no frame {last}: is it the one that was tracked?")
    size = size_of(as_shown(first))
    for index in (int(tracks.frames[0]), last):
        video.seek(index)
        if size_of(as_shown(next(video, first))) != size:
            raise InputError(f"{name} changes size by frame {index}, and this format needs one size")
    beyond = ~tracks.lost & ~np.isin(tracks.table["line"], tracks.inside(size).table["line"])
    if beyond.any():
        frame = tracks.frames[beyond][0]
        raise InputError(f"the box in frame {frame} is outside {name}, which starts at {size[0]}x{size[1]}")
    return formats.Labels(tracks, size, count, stored_scale(video))
