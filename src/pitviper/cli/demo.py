"""`pitviper demo`."""

from pathlib import Path
from typing import Annotated

import oslex
from typer import Option

from pitviper.cli.console import progress, say
from pitviper.cli.track import track
from pitviper.demo import flight
from pitviper.media.writer import VideoWriter
from pitviper.outputs import OutputFile, make_folder


def demo(
    out: Annotated[Path, Option(help="The folder for the clip, its track and the result.")] = Path("pitviper-demo"),
    frames: Annotated[int, Option(min=2, max=flight.FRAMES, help="The clip's length.")] = flight.FRAMES,
) -> None:
    """Render a short flight, follow a car through it, and write a video to look at."""
    clip, rows, video = out / "demo-flight.mp4", out / "demo-tracks.csv", out / "demo-tracked.mp4"
    make_folder(out)
    say("rendering a flight")
    with (
        OutputFile(clip, overwrite=True) as output,
        VideoWriter(output.draft, flight.FPS) as film,
        progress("frame", frames) as advance,
    ):
        for index, (image, box) in enumerate(flight.fly(frames)):
            if index == 0:
                start = "car=" + ",".join(f"{value:.0f}" for value in box)
            film.write(image, index / flight.FPS)
            advance(index + 1, "")
    say(
        oslex.join(
            ["pitviper", "track", str(clip), "--box", start, "--out", str(rows), "--video", str(video), "--overwrite"]
        )
    )
    track(str(clip), box=[start], out=rows, video=video, overwrite=True)
