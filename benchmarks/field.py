"""How a model holds up in the staged hardships of `staging.py`.

python benchmarks/field.py SEQUENCES
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import staging
from staging import BEFORE, CUT, Clip, Source, Stage

from pitviper import Model, Tracker
from pitviper.evaluation.passes import one_pass
from pitviper.geometry import Flags, Floats, iou

TRIALS = 10


def run(model: Model, clip: Clip) -> tuple[Flags, Flags, Flags]:
    """For each frame: the tracker is on the target and says so; it says lost; the target is absent."""
    tracker, rows = Tracker(model), []
    for image, truth in clip:
        result = tracker.update(image) if rows else tracker.init(image, truth)
        rows.append((iou(result.box, truth) > 0.4 and not result.lost, result.lost, np.isnan(truth[0])))
    return tuple(np.array(rows).T)


def pairs(sources: list[Source], seed: int) -> Iterator[tuple[Source, Source]]:
    return zip(sources, sources[1 + seed :] + sources[: 1 + seed], strict=True)


def twins_kept(model: Model, sources: list[Source], seed: int = 0) -> list[bool]:
    rng = np.random.default_rng(seed)
    return [run(model, staging.twins(Stage(*pair), rng))[0][-1] for pair in pairs(sources, seed)]


def cuts_survived(model: Model, sources: list[Source], replacing: bool, seed: int = 0) -> list[bool]:
    """Lost within 3 frames and until the scene returns, and then found within 10."""
    runs = (run(model, staging.cut_in(*pair, replacing)) for pair in pairs(sources, seed))
    return [lost[BEFORE + 2 : BEFORE + CUT].all() and found[BEFORE + CUT :][:10].any() for found, lost, _ in runs]


def frames_to_find(model: Model, sources: list[Source], seed: int = 0, zoom: float = 1) -> Floats:
    """From when the centre of the target, returning at `zoom` times its size, is in the picture."""
    rng, delays = np.random.default_rng(seed), []
    for pair in pairs(sources, seed):
        found, _, absent = run(model, staging.round_trip(Stage(*pair), Stage(*pair, zoom), rng))
        later = found[np.flatnonzero(absent)[-1] + 1 :]
        delays.append(later.argmax() if later.any() else np.inf)
    return np.array(delays)


def camera_survived(model: Model, sources: list[Source], name: str) -> list[bool]:
    """On the target in nine frames of ten."""
    return [run(model, staging.filmed(one, staging.CAMERAS[name]))[0].mean() >= 0.9 for one in sources]


def black_cost(model: Model, source: Source) -> float:
    """The time of 500 black frames, against that of as many ordinary ones."""
    usual = median(one_pass(Tracker(model), source.images, source.boxes).seconds for _ in range(3)) / len(source.images)
    frames = [source.images[0], *[np.zeros_like(source.images[0])] * 500]
    return one_pass(Tracker(model), frames, source.boxes[[0] * len(frames)]).seconds / 500 / usual


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--model", default="adtrack")
    parser.add_argument("--seed", type=int, default=0, choices=range(TRIALS - 1), help="pairs the scenes differently")
    arguments = parser.parse_args()
    model, sources, seed = Model(arguments.model), staging.sources(arguments.sequences, TRIALS), arguments.seed
    trials = {
        "a twin crosses": twins_kept(model, sources, seed),
        "another scene is cut in": cuts_survived(model, sources, False, seed),
        "another scene replaces 30 frames": cuts_survived(model, sources, True, seed),
        "leaves right, returns left: found within 15 frames": frames_to_find(model, sources, seed) <= 15,
        "the same, at half the size": frames_to_find(model, sources, seed, 0.5) <= 15,
        "the same, at twice the size": frames_to_find(model, sources, seed, 2) <= 15,
    } | {name: camera_survived(model, sources, name) for name in staging.CAMERAS}
    for name, passed in trials.items():
        print(f"| {name} | {sum(passed)} of {len(passed)} |")
    print(f"| a black frame's time, against the usual | {black_cost(model, sources[6]):.1f} |")


if __name__ == "__main__":
    main()
