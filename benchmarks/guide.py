"""The guide's cost, its clicks, and how it bears a crosshair and a zoom step; and many targets on several cores.

    python benchmarks/guide.py check live targets memory --video VIDEO --box X,Y,W,H --nanotrack MODELS
    python benchmarks/guide.py clicks hardships --sequences SEQUENCES

Needs the `train` extra. docs/performance.md gives the method.
"""

import argparse
import resource
import time
import timeit
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean, median

import numpy as np
from PIL import Image, ImageDraw

import pitviper
from pitviper import Box, Frame
from pitviper.backends.sam import graphs
from pitviper.backends.sam.checks import region_around
from pitviper.backends.sam.clicks import offers
from pitviper.backends.sam.segmenter import RECENT_MEMORIES, Click, load_segmenter
from pitviper.backends.sam.weights import find_weights
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.evaluation.passes import one_pass
from pitviper.geometry import Floats, Point, centre, iou
from pitviper.media.alignment import Alignment
from pitviper.media.frame import size_of
from pitviper.media.scene import next_scene
from pitviper.runtime.providers import describe_processor

HARDSHIP_FRAMES, ZOOM_FRAME, TARGETS = 60, 30, 16


def multiply_adds(size: int, memories: int) -> dict[str, float]:
    """Of the linear layers and attention in the two large graphs."""
    tokens, width, encoder, block = (size // 4) ** 2, 96, (size // 4) ** 2 * 96 * 147, 0
    for stage, blocks in enumerate(graphs.BLOCKS_BY_STAGE):
        for pools in (stage > 0 and place == 0 for place in range(blocks)):
            keys = tokens // (size // 32) ** 2 if block < 4 else tokens
            encoder += tokens * width * (8 if pools else 3) * width
            tokens, width, block = (tokens // 4, 2 * width, block + 1) if pools else (tokens, width, block + 1)
            encoder += tokens * width * (9 * width + 2 * keys)
    tokens = (size // 16) ** 2
    layer = 4 * 256**2 + 64 * 256 * (1 + memories) + 2 * 256 * 2048 + tokens * (2 * 256 + memories * (256 + 64))
    return {"image encoder": encoder, "memory attention": graphs.MEMORY_LAYERS * tokens * layer}


def check(frames: list[Frame], box: Box, nanotrack: Path) -> None:
    """One check with a full memory bank, part by part."""
    from peers import NanoTrackV3
    from speed import peak

    sam, image = load_segmenter(find_weights(), 1), frames[0].image
    region = region_around(box, 2.8, 64, size_of(image), sam.size)
    crop = region.crop(image)
    segment = sam.from_box(crop, region, box)[0]
    memories = [sam.memorise(segment)] * (1 + RECENT_MEMORIES)
    known = {
        **sam.image_encoder({"crop": crop}),
        "memories": np.stack([one.features for one in memories]),
        "slots": np.arange(len(memories)),
        "pointers": np.stack([one.pointer for one in memories]),
        "ages": np.ones(len(memories), np.float32),
    }
    nano = NanoTrackV3(nanotrack / "nanotrackv3")
    nano.init(frames[0], box)
    calls = {
        "image encoder": lambda: sam.image_encoder({"crop": crop}),
        "memory attention": lambda: sam.memory_attention(known),
        "memory encoder": lambda: sam.memorise(segment),
        "the whole check": lambda: sam.memorise(sam.from_memory(region.crop(image), region, memories)[0]),
        "a NanoTrack v3 frame": lambda: nano.update(frames[0]),
    }
    rounds = [[timeit.timeit(call, number=2) / 2 for call in calls.values()] for _ in range(15)]
    counts, most = multiply_adds(sam.size, len(memories)), peak()
    print(f"int8 peak: {most / 1e9:.0f} G multiply-adds a second\n\n| part | ms | G multiply-adds | of the peak |")
    for name, seconds in zip(calls, np.median(rounds, 0), strict=True):
        arithmetic = f"{counts[name] / 1e9:.2f} | {counts[name] / seconds / most:.0%}" if name in counts else "|"
        print(f"| {name} | {1000 * seconds:.1f} | {arithmetic} |")


def live(frames: list[Frame], box: Box) -> None:
    """Frames come 30 a second, by the clock."""
    spent: dict[bool, list[float]] = {False: [], True: []}
    for guided in (False, True) * 3:
        tracker, began = pitviper.Tracker(guide=guided, live=True), time.perf_counter()
        tracker.init(frames[0].image, box)
        for count, frame in enumerate(frames[1:], 1):
            time.sleep(max(0, began + count / 30 - time.perf_counter()))
            spent[guided].append(timeit.timeit(lambda: tracker.update(frame.image), number=1))  # noqa: B023
    for guided, seconds in spent.items():
        middle, high = 1000 * np.percentile(seconds, (50, 99))
        print(f"live, guide={guided}: median {middle:.1f} ms a frame, 99th percentile {high:.1f} ms")


def crowd(frames: list[Frame], box: Box, **options: object) -> float:
    """Seconds to track many targets, each a little apart from the last."""
    session = pitviper.Session(**options)
    for number in range(TARGETS):
        session.add(str(number), box._replace(x=box.x + number / 4))
    return timeit.timeit(lambda: [session.update(frame) and None for frame in frames], number=1)


def targets(frames: list[Frame], box: Box) -> None:
    rounds = [[crowd(frames[:60], box, workers=workers) for workers in (1, 2)] for _ in range(5)]
    one, two = (1000 * median(seconds) / 60 for seconds in zip(*rounds, strict=True))
    print(f"{TARGETS} targets: {one:.1f} ms a frame on one core, {two:.1f} on two, which is {two / one:.2f} of it")


def memory(video: Path, box: Box) -> None:
    """The process's peak, so run it first or alone. Linux only."""
    with pitviper.read(video) as frames:
        crowd(islice(frames, 150), box, guide=True)
    print(f"{TARGETS} guided targets: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB at the peak")


def clicks(root: Path) -> None:
    sam, steps = load_segmenter(find_weights(), 1), []
    for sequence in open_benchmark(root).sequences:
        scene = next_scene(None, next(sequence.frames()).image, None, None, Alignment())
        offered = offers(sam, scene, [Click(Point.centre_of(Box(*sequence.boxes[0])))])
        steps.append(next((at for at, one in enumerate(offered, 1) if iou(one.box, sequence.boxes[0]) > 0.5), np.inf))
    at_once, soon = (sum(step <= most for step in steps) for most in (1, 3))
    print(f"a click: the first offer is right for {at_once} of {len(steps)}, and one of the first three for {soon}")


def with_crosshair(frames: list[Frame], truth: Floats) -> tuple[list[Frame], Floats]:
    """White, 40 pixels wide, and burnt in over the middle of the first box."""
    (x, y), marked = centre(Box(*truth[0])), []
    for frame in frames:
        pen = ImageDraw.Draw(picture := Image.fromarray(frame.image))
        pen.line((x - 20, y, x + 20, y), "white", 2)
        pen.line((x, y - 20, x, y + 20), "white", 2)
        marked.append(replace(frame, image=np.asarray(picture)))
    return marked, truth


def with_zoom_step(frames: list[Frame], truth: Floats) -> tuple[list[Frame], Floats]:
    """Twice as large from `ZOOM_FRAME` on, about the target. A target that the zoom cuts off counts as absent."""
    size, known = size_of(frames[0].image), truth[: ZOOM_FRAME + 1]
    left, top = np.divide(centre(Box(*known[np.isfinite(known[:, 0])][-1])), 2)
    part = left, top, left + size[0] / 2, top + size[1] / 2
    zoomed = [replace(one, image=np.asarray(Image.fromarray(one.image).resize(size, box=part))) for one in frames]
    boxes = 2 * (truth - (left, top, 0, 0))
    boxes[((boxes[:, :2] < 0) | (boxes[:, :2] + boxes[:, 2:] > size)).any(1)] = np.nan
    return frames[:ZOOM_FRAME] + zoomed[ZOOM_FRAME:], np.vstack([truth[:ZOOM_FRAME], boxes[ZOOM_FRAME:]])


def hardships(root: Path) -> None:
    trackers = {"adtrack": pitviper.Tracker(), "with the guide": pitviper.Tracker(guide=True)}
    scores: dict[str, list[list[float]]] = {name: [] for name in trackers}
    for sequence in open_benchmark(root).sequences:
        clean = list(islice(sequence.frames(), HARDSHIP_FRAMES)), sequence.boxes[:HARDSHIP_FRAMES]
        trials = clean, with_crosshair(*clean), with_zoom_step(*clean)
        for name, tracker in trackers.items():
            scores[name].append([one_pass(tracker, *trial).accuracy.success for trial in trials])
    print("| success | clean | crosshair | 2x zoom step |")
    for name, rows in scores.items():
        clean, *others = map(fmean, zip(*rows, strict=True))
        print(f"| {name} | {clean:.3f} | " + " | ".join(f"{one:.3f} ({one / clean:.0%})" for one in others) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=("memory", "check", "live", "targets", "clicks", "hardships"))
    parser.add_argument("--sequences", type=Path)
    parser.add_argument("--video", type=Path)
    parser.add_argument("--box", type=lambda text: Box(*map(float, text.split(","))))
    parser.add_argument("--nanotrack", type=Path, help="the folder that holds nanotrackv3/")
    given = parser.parse_args()

    def frames() -> list[Frame]:
        return list(islice(pitviper.read(given.video), 300))

    parts = {
        "memory": lambda: memory(given.video, given.box),
        "check": lambda: check(frames(), given.box, given.nanotrack),
        "live": lambda: live(frames(), given.box),
        "targets": lambda: targets(frames(), given.box),
        "clicks": lambda: clicks(given.sequences),
        "hardships": lambda: hardships(given.sequences),
    }
    print(describe_processor())
    for name in sorted(given.parts, key=list(parts).index):
        parts[name]()


if __name__ == "__main__":
    main()
