"""Real visible and thermal footage, made hard: a camera blinded or misaligned, and flights staged over still pairs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from pitviper import Frame, homography, read
from pitviper.geometry import Floats, Pixels

STAGED_FRAMES, STAGED_SIZE = 90, (480, 360)


def darkened(image: Pixels, rng: np.random.Generator) -> Pixels:
    """A twentieth of the light, under noise of 8 levels."""
    noise = rng.standard_normal(image.shape, np.float32)
    return (0.05 * image.astype(np.float32) + 4 + 8 * noise).clip(0, 255).astype(np.uint8)


def fogged(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Blurred, with a twelfth of the contrast left."""
    noise = rng.standard_normal(image.shape, np.float32)
    return (cv2.GaussianBlur(image, (0, 0), 4) / np.float32(12) + 185 + 2 * noise).astype(np.uint8)


def saturated(image: Pixels, rng: np.random.Generator) -> Pixels:
    return (image // 40 + 246 + rng.integers(0, 3, (*image.shape[:2], 1), np.uint8)).astype(np.uint8)


def blinded_midway(frames: list[Frame], how: str) -> list[Frame]:
    """The visible camera darkened or fogged over the middle half."""
    rng, spoil, quarter = np.random.default_rng(0), {"dark": darkened, "fog": fogged}[how], len(frames) // 4
    return [
        replace(frame, image=spoil(frame.image, rng)) if quarter <= frame.index < 3 * quarter else frame
        for frame in frames
    ]


def shifted(frames: list[Frame], dx: int, dy: int) -> list[Frame]:
    """The thermal picture moved by whole pixels."""
    return [replace(frame, thermal=warped(frame.thermal, homography.similarity(1, 0, dx, dy))) for frame in frames]


def warped(
    image: Pixels, matrix: Floats, size: tuple[int, int] | None = None, border: int = cv2.BORDER_REPLICATE
) -> Pixels:
    centring = homography.similarity(1, 0, 0.5, 0.5)  # OpenCV's pixels are centred on whole numbers
    return cv2.warpPerspective(
        image, np.linalg.inv(centring) @ matrix @ centring, size or image.shape[1::-1], borderMode=border
    )


def still_pairs(folder: Path) -> Iterator[Frame]:
    return read(folder / "visible.mp4", thermal=folder / "thermal.mp4")


def staged_flights(folder: Path, count: int) -> Iterator[tuple[list[Frame], Floats]]:
    """Frames and true boxes of a camera that drifts, turns and zooms over a still pair.

    The target is the still's largest boxed object. Each camera is blinded for 24 frames, at different times:
    the visible one darkened or fogged, the thermal one saturated or frozen.
    """
    rows = np.loadtxt(folder / "boxes.csv", delimiter=",", skiprows=1, ndmin=2)
    x, y, w, h = rows[:, 2:].T
    rows = rows[(w * h > 400) & (np.maximum(w, h) < 150) & (x > 30) & (y > 30) & (x + w < 610) & (y + h < 450)]
    stills = np.unique(rows[:, 0])
    chosen = set(stills[np.linspace(0, len(stills) - 1, count).astype(int)])
    for number, still in enumerate(frame for frame in still_pairs(folder) if frame.index in chosen):
        boxes = rows[rows[:, 0] == still.index, 2:]
        yield _flight(still, boxes[boxes[:, 2:].prod(1).argmax()], number)


def _flight(still: Frame, box: Floats, number: int) -> tuple[list[Frame], Floats]:
    rng = np.random.default_rng(number)
    speeds, phases = rng.uniform(0.03, 0.075, 4), rng.uniform(0, 2 * np.pi, 4)
    visible_blind, thermal_blind = (range(12, 36), range(54, 78))[:: 1 if number % 2 else -1]
    frames, truth = list[Frame](), []
    for index in range(STAGED_FRAMES):
        zoom, turn, x, y = np.sin(speeds * index + phases) * (0.2, 0.08, 130, 80) + (0, 0, 240, 180)
        matrix = homography.similarity(np.exp(zoom), turn, x, y) @ homography.similarity(
            1, 0, *(-box[:2] - box[2:] / 2)
        )
        image, heat = (warped(one, matrix, STAGED_SIZE, cv2.BORDER_REFLECT) for one in (still.image, still.thermal))
        image, heat = (
            cv2.add(one, rng.integers(0, 5, (*one.shape[:2], 1), np.uint8).repeat(3, 2)) for one in (image, heat)
        )
        if index in visible_blind:
            image = (darkened if number // 2 % 2 else fogged)(image, rng)
        if index in thermal_blind:
            heat = saturated(heat, rng) if number // 4 % 2 else frames[-1].thermal
        frames.append(Frame(image=image, thermal=heat, index=index, time=index / 30))
        truth.append([*((x, y) - np.exp(zoom) * box[2:] / 2), *(np.exp(zoom) * box[2:])])
    return frames, np.array(truth)
