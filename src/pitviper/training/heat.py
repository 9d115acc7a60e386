"""A made-up thermal channel for pictures that have none.

It has what matters to a tracker: the same outlines as the visible picture, other contrasts,
less texture, and objects that are mostly warmer than their ground.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from pitviper.geometry import Floats, Pixels


@dataclass(frozen=True, eq=False)
class Material:
    """A random smooth function from colour to heat."""

    mixing: Floats
    curve: Pixels

    @classmethod
    def draw(cls, rng: np.random.Generator, level: float, spread: float) -> "Material":
        tint = rng.normal(0, 0.45, 3)
        knots = rng.normal(0, 1, rng.integers(3, 6))
        knots = level + spread * (knots - knots.mean()) / knots.std()
        curve = np.interp(np.linspace(0, len(knots) - 1, 256), np.arange(len(knots)), knots)
        return cls((1 / 3 + tint - tint.mean())[None], curve.clip(0, 255).astype(np.uint8))

    def heat(self, image: Pixels) -> Pixels:
        return np.asarray(cv2.LUT(cv2.transform(image, self.mixing), self.curve), np.uint8)


@dataclass(frozen=True)
class Warmth:
    """How one picture, or all the frames of one video, look to a thermal camera."""

    ground: Material
    thing: Material

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Warmth":
        level = rng.uniform(60, 140)
        warmth = rng.uniform(30, 120) if rng.random() < 0.7 else rng.normal(0, 35)
        return cls(
            Material.draw(rng, level, rng.uniform(12, 55)), Material.draw(rng, level + warmth, rng.uniform(10, 50))
        )

    def add_to(self, image: Pixels, mask: Pixels | None) -> Pixels:
        """A BGR picture with heat as a fourth channel. A grey one may well be thermal, and is its own."""
        sample = image[::8, ::8]
        if np.array_equal(sample[..., 0], sample[..., 2]):
            return np.dstack([image, image[..., 1]])
        smooth = np.asarray(cv2.medianBlur(image, 3), np.uint8)
        heat = self.ground.heat(smooth)
        if mask is not None:  # a little past the mask, so that a cut-out has no cold rim
            heat = np.where(mask > 40, self.thing.heat(smooth), heat)
        return np.dstack([image, heat])
