"""The three measures by which ADTrack compares two (H, W) score maps (supplement, 6.1 to 6.3)."""

import math

import numpy as np

from pitviper.backends.siamese.decoding import peak
from pitviper.geometry import Floats

C1, C2 = 0.01**2, 0.03**2
"""The supplement leaves them open. These are the usual ones (Wang et al., 2004), for values from 0 to 1."""


def ssim(first: Floats, second: Floats) -> float:
    """Structural similarity, with the whole map as the one patch."""
    x, y = first.astype(np.float64), second.astype(np.float64)
    covariance = ((x - x.mean()) * (y - y.mean())).mean()
    luminance = (2 * x.mean() * y.mean() + C1) / (x.mean() ** 2 + y.mean() ** 2 + C1)
    return float(luminance * (2 * covariance + C2) / (x.var() + y.var() + C2))


def peak_alignment(first: Floats, second: Floats) -> float:
    """1 less the distance between the peaks, as a share of the map's diagonal."""
    return 1 - math.dist(peak(first), peak(second)) / math.hypot(*first.shape)


def cosine(first: Floats, second: Floats) -> float:
    """Of the angle between the maps, as vectors. 0 if one is all zeros."""
    x, y = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) or 1))


MEASURES = {"ssim": ssim, "peak_alignment": peak_alignment, "cosine": cosine}
