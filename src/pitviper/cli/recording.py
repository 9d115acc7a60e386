"""Writing a run's rows and video as they come."""

import time
from collections.abc import Iterator

from pitviper.cli.console import progress
from pitviper.labels.writers import TrackWriter, VideoWriter
from pitviper.media.reader import Reader
from pitviper.tracking.cues import Step


def record(
    steps: Iterator[Step], source: Reader, total: int | None, writers: list[TrackWriter | VideoWriter], quiet: bool
) -> str:
    """Returns a summary."""
    done, doubtful, began = 0, 0, time.perf_counter()
    with progress("frame", total, quiet) as advance:
        for frame, results in steps:
            for writer in writers:
                writer.write(frame, results)
            done += 1
            doubtful += any(result.lost for result in results.values())
            advance(done, f"{done / (time.perf_counter() - began):.0f} frames/s{_dropped(source)}")
    lost = f", with a target lost in {doubtful}" if doubtful else ""
    return f"tracked {done} frames in {time.perf_counter() - began:.1f} s{lost}{_dropped(source)}"


def _dropped(source: Reader) -> str:
    return f", {source.dropped} dropped" if source.live else ""
