"""`pitviper track`."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, TyperException

from pitviper.cli.boxes import parse_boxes
from pitviper.cli.console import progress, say
from pitviper.cli.options import (
    FpsOption,
    ModelOption,
    SplitOption,
    TauOption,
    ThermalFpsOption,
    ThermalOffsetOption,
    ThermalOption,
    ThreadsOption,
)
from pitviper.cli.outputs import check_outputs, files_of, unused_name
from pitviper.errors import InputError, warn
from pitviper.homography import Size
from pitviper.media import writer
from pitviper.media.alignment import as_alignment
from pitviper.media.bars import inside_bars
from pitviper.media.frame import Frame, size_of
from pitviper.media.overlay import Mark
from pitviper.media.panels import Panels
from pitviper.media.reader import Reader, read
from pitviper.runtime.graphs import DEFAULT, locate
from pitviper.tracking.tracker import Model, Result, Tracker
from pitviper.tracking.trackfile import Kind, TrackWriter

STANDARD_OUTPUT = Path("-")
KINDS: dict[str, Kind] = {".csv": "csv", "": "csv", ".jsonl": "jsonl"}

Step = tuple[Frame, dict[str, Result]]


def track(
    source: Annotated[
        Path | None, Argument(help="A video file, or a folder of images. Leave it out for thermal alone.")
    ] = None,
    *,
    box: Annotated[
        list[str],
        Option(metavar="[NAME=]X,Y,W,H", help="The target in the first frame, in pixels. Repeat for more."),
    ],
    out: Annotated[
        Path | None,
        Option(
            help="The track: .csv, .jsonl, or - for JSON lines on standard output.",
            show_default="the source's name + .tracks.csv, in this folder",
        ),
    ] = None,
    video: Annotated[
        Path | None, Option(help="Also write an H.264 video with box, score and trail, in each view.")
    ] = None,
    thermal: ThermalOption = None,
    alignment: Annotated[
        Path | None, Option(help="From `pitviper align`, or a text file with a homography or matching points.")
    ] = None,
    split: SplitOption = None,
    thermal_offset: ThermalOffsetOption = None,
    thermal_fps: ThermalFpsOption = None,
    model: ModelOption = DEFAULT,
    tau: TauOption = None,
    threads: ThreadsOption = 1,
    fps: FpsOption = None,
    quiet: Annotated[bool, Option("--quiet", help="No progress and no summary.")] = False,
) -> None:
    """Follow an object through a video."""
    boxes = parse_boxes(box)
    if (leading := source or thermal) is None:
        raise InputError("give a video or a folder of images, or --thermal")
    if alignment and not (source and (thermal or split)):
        raise InputError("--alignment needs both cameras: a visible source, with --thermal or --split")
    out = out or unused_name(leading, "tracks", ".csv")
    if video and video.suffix.lower() not in writer.SUFFIXES:
        raise InputError(f"--video {video} must end in one of {', '.join(writer.SUFFIXES)}")
    with read(
        source, fps=fps, thermal=thermal, thermal_fps=thermal_fps, thermal_offset=thermal_offset, split=split
    ) as frames:
        files = [path for path in (out, video) if path and path != STANDARD_OUTPUT]
        check_outputs(files, [*files_of(source, thermal, alignment), *locate(model).iterdir()])
        if out.suffix.lower() not in KINDS:
            raise InputError(f"--out {out} must end in .csv or .jsonl, or be - for standard output")
        first = next(frames, None)
        if first is None:
            raise InputError(f"{leading} holds no frames")
        shared, aligned = Model(model, threads=threads), as_alignment(alignment)
        panels = Panels(aligned, first, _thermal_size(thermal) if thermal and first.thermal is None else None)
        if split and not alignment:
            _check_halves(first)
        trackers = {name: Tracker(shared, tau=tau, alignment=aligned) for name in boxes}
        starts = {name: tracker.init(first, boxes[name]) for name, tracker in trackers.items()}
        later = ((frame, {name: one.update(frame) for name, one in trackers.items()}) for frame in frames)
        try:
            summary = _record(chain([(first, starts)], later), frames, out, video, panels, quiet)
        except InputError as error:  # found midway, so not the exit status that says nothing was changed
            raise TyperException(f"{error}; the frames before it are tracked and written") from error
    if not quiet:
        say(summary + (f"; wrote {' and '.join(map(str, files))}" if files else ""))


def _thermal_size(thermal: Path) -> Size | None:
    """Of a stream that starts late, so that one that does not fit is refused before anything is written."""
    with read(thermal=thermal) as frames:
        return next((size_of(frame.thermal) for frame in frames if frame.thermal is not None), None)


def _check_halves(frame: Frame) -> None:
    """The halves of a split view always have the same shape. Their bars tell that the pictures in them do not."""
    visible, thermal = (np.array(inside_bars(half)) for half in (frame.image, frame.thermal) if half is not None)
    if np.abs(visible - thermal).max() > 0.02 * visible.max():
        warn("the halves have different black bars, so different views: see `pitviper align`")


def _record(steps: Iterator[Step], source: Reader, out: Path, video: Path | None, panels: Panels, quiet: bool) -> str:
    """Write each step as it comes, and sum the run up. However it ends, the files are closed whole."""
    done, doubtful, began = 0, 0, time.perf_counter()
    with ExitStack() as stack:
        if out == STANDARD_OUTPUT:
            rows = TrackWriter(sys.stdout, "jsonl")
        else:
            stream = stack.enter_context(out.open("w", encoding="utf-8", newline=""))
            rows = TrackWriter(stream, KINDS[out.suffix.lower()])
        film = stack.enter_context(writer.VideoWriter(video, source.fps)) if video else None
        rows_on_screen = out == STANDARD_OUTPUT and sys.stdout.isatty()
        advance = stack.enter_context(progress("frame", source.count, quiet or rows_on_screen))
        for frame, results in steps:
            for name, result in results.items():
                rows.write(frame.index, name, result)
            if film:
                marks = [Mark(name, one.box, one.score, one.lost) for name, one in results.items()]
                film.write(panels.draw(frame, marks), frame.time)
            done += 1
            doubtful += any(result.lost for result in results.values())
            advance(done, f"{done / (time.perf_counter() - began):.0f} frames/s")
    lost = f", with a target lost in {doubtful}" if doubtful else ""
    return f"tracked {done} frames in {time.perf_counter() - began:.1f} s{lost}"
