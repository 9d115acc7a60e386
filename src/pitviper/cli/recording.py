"""Writing a run's rows and video as they come."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from pitviper.cli.console import progress
from pitviper.labels.trackfile import Kind, TrackWriter, track_file
from pitviper.media.overlay import Mark
from pitviper.media.panels import Panels
from pitviper.media.reader import Reader
from pitviper.media.writer import VideoWriter
from pitviper.tracking.cues import Step

STANDARD_OUTPUT = Path("-")
KINDS: dict[str, Kind] = {".csv": "csv", "": "csv", ".jsonl": "jsonl"}


def record(
    steps: Iterator[Step], source: Reader, total: int | None, out: Path, video: Path | None, panels: Panels, quiet: bool
) -> str:
    """Returns a summary. However the run ends, the files are closed whole."""
    done, doubtful, origin, began = 0, 0, 0.0, time.perf_counter()
    with ExitStack() as stack:
        if out == STANDARD_OUTPUT:
            rows = TrackWriter(lambda line: print(line, end="", flush=True), "jsonl")
        else:
            rows = stack.enter_context(track_file(out, KINDS[out.suffix.lower()]))
        film = stack.enter_context(VideoWriter(video, source.fps)) if video else None
        rows_on_screen = out == STANDARD_OUTPUT and sys.stdout.isatty()
        advance = stack.enter_context(progress("frame", total, quiet or rows_on_screen))
        for frame, results in steps:
            for name, result in results.items():
                rows.write(frame.index, name, result)
            origin = origin if done else frame.time
            if film:
                marks = [Mark(name, one.box, one.score, one.lost) for name, one in results.items()]
                film.write(panels.draw(frame, marks), frame.time - origin)
            done += 1
            doubtful += any(result.lost for result in results.values())
            advance(done, f"{done / (time.perf_counter() - began):.0f} frames/s{_dropped(source)}")
    lost = f", with a target lost in {doubtful}" if doubtful else ""
    return f"tracked {done} frames in {time.perf_counter() - began:.1f} s{lost}{_dropped(source)}"


def _dropped(source: Reader) -> str:
    return f", {source.dropped} dropped" if source.live else ""
