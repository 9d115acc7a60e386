"""Plane-to-plane maps as (3, 3) matrices, in continuous pixel coordinates: applying, fitting and resampling."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from pitviper.geometry import Box, Floats

Size = tuple[int, int]
"""Width and height."""
Kind = Literal["similarity", "affine", "homography"]


def similarity(zoom: float, angle: float, x: float, y: float) -> Floats:
    """Scale and rotate (radians, clockwise on a screen) about the origin, then shift."""
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def stretch(source: Size, target: Size) -> Floats:
    return np.diag([target[0] / source[0], target[1] / source[1], 1.0])


def corners(size: Size) -> Floats:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64) * size


def project(matrix: Floats, points: ArrayLike) -> Floats:
    """Map (N, 2) points."""
    moved = np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(moved[:, :2] / moved[:, 2:])


def fit(source: Floats, target: Floats, kind: Kind, weights: ArrayLike = 1.0) -> Floats | None:
    """The least-squares map between (N, 2) points, or None if they do not determine one."""
    to_unit = [similarity(1 / (p.std() + 1e-9), 0, *(-p.mean(0) / (p.std() + 1e-9))) for p in (source, target)]
    (x, y), (u, v) = project(to_unit[0], source).T, project(to_unit[1], target).T
    one, zero = np.ones_like(x), np.zeros_like(x)
    if kind == "similarity":
        rows = [[x, -y, one, zero], [y, x, zero, one]]
    else:
        rows = [[x, y, one, zero, zero, zero, -u * x, -u * y], [zero, zero, zero, x, y, one, -v * x, -v * y]]
    scale = np.tile(np.sqrt(weights) * one, 2)
    system = np.concatenate(rows, 1).T[:, : 6 if kind == "affine" else 8] * scale[:, None]
    found, _, rank, _ = np.linalg.lstsq(system, np.concatenate([u, v]) * scale, rcond=1e-3)
    if rank < system.shape[1]:
        return None
    if kind == "similarity":
        found = np.array([found[0], -found[1], found[2], found[1], found[0], found[3]])
    matrix = np.linalg.inv(to_unit[1]) @ np.append(np.pad(found, (0, 8 - len(found))), 1).reshape(3, 3) @ to_unit[0]
    return np.asarray(matrix / matrix[2, 2])


def resample(image: Image.Image, to_source: Floats, size: Size, fill: float = 0) -> Image.Image:
    """A picture of `size`, each point of which shows the point of `image` that `to_source` maps it to."""
    terms = (to_source / to_source[2, 2]).ravel()[:8].tolist()
    method = Image.Transform.PERSPECTIVE if any(terms[6:]) else Image.Transform.AFFINE
    return image.transform(size, method, terms, Image.Resampling.BILINEAR, fillcolor=fill)


def project_box(matrix: Floats, box: Box) -> Box:
    """The box through the middles of its mapped sides."""
    middles = project(matrix, np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]]) * box[2:] + box[:2])
    return Box(*middles.min(0).tolist(), *np.ptp(middles, axis=0).tolist())
