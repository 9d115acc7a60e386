"""Copy sequences through a filter that no model has seen, to measure what fine-tuning wins back.

    python benchmarks/new_look.py SEQUENCES OUT

Edges are drawn bright, as by a night sight, over a folded tone, behind a fixed grille. The filter works on pixels, so
it looks different on a large target than on a small one: --side first scales each sequence to a target of that size.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from pitviper.datasets.benchmarks import open_benchmark
from pitviper.geometry import Pixels, side
from pitviper.media.writer import VideoEncoder


def filtered(image: Pixels) -> Pixels:
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (0, 0), 1).astype(np.float32)
    edges = np.hypot(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))
    rows, columns = np.indices(grey.shape)
    grille = 110 * ((rows // 7 + columns // 11) % 3 == 0)
    return np.dstack([grille + 0.4 * grey, 1.5 * edges, 128 + 110 * np.sin(grey / 12)]).clip(0, 255).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--side", type=float, help="pixels")
    arguments = parser.parse_args()
    for sequence in open_benchmark(arguments.sequences).sequences:
        (folder := arguments.out / sequence.name).mkdir(parents=True)
        zoom = arguments.side / side(*np.nanmedian(sequence.boxes[:, 2:], 0)) if arguments.side else 1
        np.savetxt(folder / "groundtruth.txt", sequence.boxes * zoom, "%.2f", ",")
        with VideoEncoder(folder / "video.mp4", 30) as film:
            for frame in sequence.frames():
                image = cv2.resize(frame.image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
                film.write(filtered(image), frame.index / 30)


if __name__ == "__main__":
    main()
