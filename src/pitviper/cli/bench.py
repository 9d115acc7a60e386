"""`pitviper bench`."""

import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pitviper.cli.boxes import parse_cues
from pitviper.cli.options import ModelOption, ProviderOption, TauOption, ThreadsOption
from pitviper.demo import flight
from pitviper.errors import InputError
from pitviper.evaluation.passes import exit_shares
from pitviper.geometry import Box
from pitviper.media.frame import Frame, size_of
from pitviper.media.panels import as_shown
from pitviper.media.reader import read
from pitviper.media.writer import VideoWriter
from pitviper.runtime.graphs import DEFAULT, locate
from pitviper.runtime.manifest import read_manifest
from pitviper.tracking.tracker import Model, Tracker, seconds_by_part

ROUNDS = 5
MOST_BYTES = 2**30
"""Of the frames, which are decoded beforehand."""


def bench(
    source: Annotated[Path | None, Argument(help="A video or folder, with --box.", show_default="the demo")] = None,
    box: Annotated[str | None, Option(metavar="X,Y,W,H", help="The target in the first frame.")] = None,
    model: ModelOption = DEFAULT,
    tau: TauOption = None,
    threads: ThreadsOption = 1,
    provider: ProviderOption = "cpu",
    frames: Annotated[int, Option(min=2, help="How many frames to use.")] = 90,
) -> None:
    """Show where a frame's time goes on this machine."""
    from pitviper.evaluation.processor import describe_processor  # slow to import, and only needed here

    if (source is None) != (box is None):
        raise InputError("give both a video and --box, or neither")
    shared, manifest = Model(model, threads=threads, provider=provider), read_manifest(locate(model))
    stages = len(manifest.stages)
    quick, full = ("early exit", "full depth") if stages > 1 else ("narrow", "whole")
    trackers = {quick: Tracker(shared, tau=tau)} if stages > 1 or manifest.narrow else {}
    trackers[full] = Tracker(shared, tau=1)
    with tempfile.TemporaryDirectory() as scratch:
        video, start = (
            (source, parse_cues([box])[0].box) if source and box is not None else _demo(Path(scratch), frames)
        )
        decoded, decoding = _decoded(video, frames)
    rounds = [[_timed(tracker, decoded, start) for tracker in trackers.values()] for _ in range(ROUNDS)]
    middles = [sorted(some, key=lambda one: one[0]["tracking"])[ROUNDS // 2] for some in zip(*rounds, strict=True)]

    width, height = size_of(as_shown(decoded[0]))
    print(describe_processor())
    print(f"{model} on {provider}, threads: {threads}, {len(decoded)} frames of {width}x{height}")
    print(f"\n{'ms a frame':16}" + "".join(f"{name:>12}" for name in trackers))
    parts = "camera motion", "cropping", *(f"stage {1 + stage}" for stage in range(stages)), "templates", "the rest"
    for part in (*parts, "tracking"):
        print(f"{'  ' * (part in parts) + part:16}" + "".join(f"{spent.get(part, 0):12.2f}" for spent, _ in middles))
    print(f"{'frames/s':16}" + "".join(f"{1000 / spent['tracking']:12.0f}" for spent, _ in middles))
    print(f"\ndecoding, on threads of its own: {decoding:.2f} ms a frame, {1000 / decoding:.0f} frames/s")
    print(f"exits taken: {middles[0][1]}")


def _demo(folder: Path, count: int) -> tuple[Path, Box]:
    boxes = []
    with VideoWriter(video := folder / "flight.mp4", flight.FPS) as film:
        for index, (image, box) in enumerate(flight.fly(min(count, flight.FRAMES))):
            film.write(image, index / flight.FPS)
            boxes.append(box)
    return video, boxes[0]


def _decoded(video: Path, count: int) -> tuple[list[Frame], float]:
    """With the milliseconds that each takes when none is kept."""
    with read(video) as reader:
        began, sizes = time.perf_counter(), [as_shown(frame).nbytes for frame in islice(reader, count)]
        seconds = time.perf_counter() - began
        if len(sizes) < 2:
            raise InputError(f"{video} must have at least two frames")
        reader.seek(0)
        return list(islice(reader, min(count, max(2, MOST_BYTES // max(sizes))))), 1000 * seconds / len(sizes)


def _timed(tracker: Tracker, frames: list[Frame], box: Box) -> tuple[dict[str, float], str]:
    """Milliseconds a frame, by part; and the exits taken."""
    tracker.init(frames[0], box)
    began, results = time.perf_counter(), [tracker.update(frame) for frame in frames[1:]]
    whole, parts = time.perf_counter() - began, seconds_by_part(tracker)
    parts |= {"the rest": whole - sum(parts.values()), "tracking": whole}
    return {part: 1000 * seconds / len(results) for part, seconds in parts.items()}, exit_shares(results)
