"""The memory of `pitviper track` along an hour of frames: a video repeated to 108,000, with a new box at each turn.

    python benchmarks/hour.py video.mp4 X,Y,W,H [--guide]

Linux only.
"""

import argparse
import mmap
import subprocess
import sys
import tempfile
from pathlib import Path

from startup import repeat

from pitviper import read

FRAMES, SAMPLES = 30 * 3600, 6


def megabytes(process: int) -> float:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("box")
    parser.add_argument("--guide", action="store_true", help="measure with the guide")
    arguments = parser.parse_args()
    guide = "--guide" if arguments.guide else "--no-guide"
    length = sum(1 for _ in read(arguments.video))
    with tempfile.TemporaryDirectory() as scratch:
        repeat(arguments.video, long := Path(scratch) / "hour.mp4", FRAMES // length + 2)
        boxes = [f"--box=target={arguments.box}@{frame}" for frame in range(0, FRAMES, length)]
        command = [sys.executable, "-m", "pitviper", "track", str(long), *boxes, "--out", "-", "--quiet", guide]
        print("| frames | memory, MB |\n|---|---|")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for count, _ in enumerate(process.stdout, 1):
                if count == 1000 or count % (FRAMES // SAMPLES) == 0:
                    print(f"| {count} | {megabytes(process.pid):.0f} |", flush=True)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
