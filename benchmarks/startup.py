"""Time to the first result, and peak memory, of `pitviper track --no-guide` on a video and on it ten times over.

    python benchmarks/startup.py video.mp4 X,Y,W,H

Linux only. The first result is the first tracked frame's row, not the given box.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import av


def repeat(source: Path, target: Path, times: int) -> None:
    """Copy a video's packets `times` over, without encoding them again."""
    with av.open(target, "w") as out:
        for turn in range(times):
            with av.open(source) as given:
                stream = given.streams.video[0]
                if turn == 0:
                    copy = out.add_stream_from_template(stream)
                for packet in given.demux(stream):
                    if packet.dts is not None:
                        packet.pts += turn * stream.duration
                        packet.dts += turn * stream.duration
                        packet.stream = copy
                        out.mux(packet)


def track(video: Path, box: str, options: list[str]) -> tuple[float, float, int, float]:
    """Seconds to the first result, peak MB, frames, and frames a second."""
    options = ["--box", box, "--out", "-", "--quiet", "--no-guide", *options]
    command = [sys.executable, "-m", "pitviper", "track", str(video), *options]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        arrivals = [time.perf_counter() - began for _ in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("pitviper track failed")
    return arrivals[1], usage.ru_maxrss * 1024 / 1e6, len(arrivals), len(arrivals) / (arrivals[-1] - arrivals[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("box")
    arguments = parser.parse_args()
    print("| output | frames | first result, s | peak memory, MB | frames/s |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        long = Path(scratch) / "long.mp4"
        repeat(arguments.video, long, 10)
        for name, options in (("track", []), ("track and video", ["--video", f"{scratch}/out.mp4"])):
            for video, runs in ((arguments.video, 3), (long, 1)):
                found = [track(video, arguments.box, options) for _ in range(runs)]
                first, memory, frames, rate = map(median, zip(*found, strict=True))
                print(f"| {name} | {frames} | {first:.2f} | {memory:.0f} | {rate:.0f} |")
        began = time.perf_counter()
        track(arguments.video, arguments.box, ["--box", arguments.box] * 3)
        together = time.perf_counter() - began
        for _ in range(4):
            track(arguments.video, arguments.box, [])
        print(f"\nfour targets: {together:.1f} s at once, {time.perf_counter() - began - together:.1f} s in four runs")


if __name__ == "__main__":
    main()
