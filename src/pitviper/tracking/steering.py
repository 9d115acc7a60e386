"""From a stage's maps to the target's next box: by pitviper's own rule, or by HiFT's penalty and window."""

import math
from typing import NamedTuple

import numpy as np

from pitviper.geometry import Box, Floats, Window, box_around, centre, clamped
from pitviper.homography import Size
from pitviper.runtime.graphs import Exit
from pitviper.runtime.manifest import Manifest, Penalty, Tuning
from pitviper.tracking.decoding import best_peaks, peak
from pitviper.tracking.inputs import LEAST_EXTENT

SPREAD = 0.5
"""Target sides. Of two peaks, the one where the target was expected wins, by a Gaussian this wide."""


class Step(NamedTuple):
    box: Box
    """In the frame. Its centre has moved fully, and its size part of the way."""
    score: float
    rival: complex | None = None
    """The centre of a second peak, in the frame."""


def steer(found: Exit, window: Window, last: Box, centred: bool, manifest: Manifest, size: Size) -> Step:
    """`centred` says that the window lies where the target is expected. The box stays within a frame of `size`."""
    if manifest.penalty:
        box, score, rival = _penalised(found, window, last, manifest.penalty, manifest.tuning)
    else:
        box, score, rival = _peaked(found, window, last, manifest.tuning.window * centred, manifest)
    least = manifest.penalty.least_size if manifest.penalty else LEAST_EXTENT
    extent = clamped(max(box.w, least), max(box.h, least), size)
    return Step(box_around(*clamped(*centre(box), size), *extent), score, rival)


def _peaked(found: Exit, window: Window, last: Box, preference: float, manifest: Manifest) -> Step:
    peaks = [(window.to_frame(box), score) for box, score in best_peaks(found, preference, manifest.full_peak)]
    if preference and len(peaks) > 1:
        spread = SPREAD * window.span * manifest.target_side / window.size
        peaks.sort(key=lambda one: (math.dist(centre(one[0]), window[:2]) / spread) ** 2 / 2 - math.log(one[1] + 1e-6))
    (seen, score), *others = peaks
    rate = manifest.tuning.size_rate * score
    box = box_around(*centre(seen), last.w * (seen.w / last.w) ** rate, last.h * (seen.h / last.h) ** rate)
    return Step(box, score, complex(*centre(others[0][0])) if others else None)


def _penalised(found: Exit, window: Window, last: Box, penalty: Penalty, tuning: Tuning) -> Step:
    hann = np.hanning(len(found.scores))
    scores = found.scores * change_penalty(found.boxes[2:], window.to_crop(last), penalty.strength)
    row, column = peak((1 - tuning.window) * scores + tuning.window * np.outer(hann, hann))
    seen = window.to_frame(box_around(*found.boxes[:, row, column].tolist()))
    rate = tuning.size_rate * float(scores[row, column])
    box = box_around(*centre(seen), last.w + rate * (seen.w - last.w), last.h + rate * (seen.h - last.h))
    return Step(box, float(found.scores[row, column].clip(0, 1)))


def change_penalty(sizes: Floats, last: Box, strength: float) -> Floats:
    """exp(-strength (r s - 1)) for (2, ...) widths and heights, where r and s are the changes of shape and of size."""
    w, h = sizes
    shape = w / h / (last.w / last.h)
    padded = (3 * w + h) * (w + 3 * h) / ((3 * last.w + last.h) * (last.w + 3 * last.h))  # as `side`, squared
    change = np.maximum(shape, 1 / shape) * np.sqrt(np.maximum(padded, 1 / padded))
    return np.asarray(np.exp(-strength * (change - 1)))
