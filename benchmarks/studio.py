"""How quick the studio is on a long video, in Chromium; and `pitviper track` against decoding and tracking alone.

    PYTHONPATH=tests python benchmarks/studio.py long.mp4 X,Y,W,H

All three run without the guide. Linux only. Needs the `test` extra and chromium.
"""

import argparse
import re
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from browsing import LAPTOP, Person, chromium, served
from startup import track

from pitviper import Tracker, read

FRAMES, JUMPS = 1000, 30
JUMP = """async frame => {
    const {seek} = await import('./player.js'), began = performance.now();
    await seek(frame);
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
}"""


def alone(video: Path, box: list[float]) -> tuple[float, float]:
    """Frames a second: decoding, and tracking."""
    began = time.perf_counter()
    decoding = sum(1 for _ in islice(read(video), FRAMES)) / (time.perf_counter() - began)
    tracker, frames, seconds = Tracker(), read(video), 0.0
    tracker.init(next(frames), box)
    for frame in islice(frames, FRAMES):
        began = time.perf_counter()
        tracker.update(frame)
        seconds += time.perf_counter() - began
    return decoding, FRAMES / seconds


def watched(person: Person, box: list[float]) -> float:
    person.goes_to(0)
    person.draws(*box)
    person.patient = False
    person.page.keyboard.press("t")
    began = time.perf_counter()
    while (done := person.state()["targets"][0]["keyframes"][0]["forward"]["done"]) < FRAMES:
        person.page.wait_for_timeout(1000)
    return done / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("box")
    arguments = parser.parse_args()
    video, box = arguments.video, [float(value) for value in arguments.box.split(",")]
    decoding, tracking = alone(video, box)
    command = track(video, arguments.box, ["--end", str(FRAMES)])[3]
    print(f"frames a second: decoding {decoding:.0f}, tracking {tracking:.0f}, pitviper track {command:.0f}")
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        tab, began = browser.new_page(viewport=LAPTOP), time.perf_counter()
        with served(video, "--work", Path(scratch) / "work.json", "--no-guide") as (address, process):
            person = Person(tab, address)
            print(f"first frame: {time.perf_counter() - began:.2f} s after the command")
            while not (facts := person.state()["video"])["counted"]:
                person.page.wait_for_timeout(50)
            print(f"frames counted: {time.perf_counter() - began:.2f} s")
            frames = np.random.default_rng(0).integers(facts["frames"], size=JUMPS).tolist()
            for name, some in (("a jump", frames), ("a step back", range(frames[-1], frames[-1] - JUMPS, -1))):
                seconds = [person.page.evaluate(JUMP, frame) for frame in some]
                print(f"{name}: median {np.median(seconds):.2f} s, longest {max(seconds):.2f} s")
            rate = watched(person, box)
            print(f"tracking with the page watching: {rate:.0f} frames a second, {rate / command:.0%} of the command's")
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
            print(f"peak memory: {int(peak) / 1000:.0f} MB")


if __name__ == "__main__":
    main()
