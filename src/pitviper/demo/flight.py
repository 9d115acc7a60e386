"""A drone that turns, climbs and sways while it follows a red car through traffic."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from pitviper.demo import scenery
from pitviper.geometry import Box, Floats, Pixels
from pitviper.homography import similarity

WIDTH, HEIGHT, FPS, FRAMES = 1280, 720, 30, 240

# Paint, where on the road it starts, and pixels a second. The first is the target.
TRAFFIC: tuple[tuple[scenery.Colour, float, float], ...] = (
    ((196, 38, 34), 850, 235),
    ((228, 228, 224), 1010, 232),
    ((48, 52, 60), 640, 245),
    ((44, 88, 168), 1500, -210),
    ((214, 176, 52), 2150, -220),
    ((170, 174, 178), 2700, -200),
    ((206, 96, 40), 3350, -215),
    ((60, 120, 96), 3900, -205),
)


def fly(count: int = FRAMES) -> Iterator[tuple[Pixels, Box]]:
    """BGR frames, each with the true box of the red car. The same on every run."""
    land, sprites = scenery.land(), [scenery.car(paint) for paint, _, _ in TRAFFIC]
    for index in range(count):
        time = index / FPS
        camera = _camera(time)
        to_land = np.linalg.inv(camera)[:2].ravel().tolist()
        view = land.transform((WIDTH, HEIGHT), Image.Transform.AFFINE, to_land, Image.Resampling.BILINEAR)
        poses = [_drive(start + speed * time, speed) for _, start, speed in TRAFFIC]
        for sprite, pose in zip(sprites, poses, strict=True):
            _draw_car(view, sprite, camera, *pose)
        length, width = scenery.CAR_SIZE
        outline = np.array(scenery.corners(*poses[0], length - 2, width - 2)) @ camera[:2, :2].T + camera[:2, 2]
        image = np.frombuffer(view.tobytes("raw", "BGR"), np.uint8).reshape(HEIGHT, WIDTH, 3)
        yield image, Box(*outline.min(0).tolist(), *np.ptp(outline, axis=0).tolist())


def _drive(x: float, speed: float) -> tuple[float, float, float]:
    x, y, heading = scenery.road(x, math.copysign(scenery.LANE, speed))
    return x, y, heading + math.pi if speed < 0 else heading


def _camera(time: float) -> Floats:
    """The (3, 3) map from the land to the frame."""
    x = 1130 + 160 * time + 5 * math.sin(5.1 * time)
    y = scenery.HEIGHT / 2 + 60 * math.sin(0.7 * time + 2.6) + 4 * math.sin(6.7 * time)
    turn, zoom = 0.22 * math.sin(0.6 * time), 1.08 + 0.22 * math.cos(0.7 * time)
    return similarity(zoom, turn, WIDTH / 2, HEIGHT / 2) @ similarity(1, 0, -x, -y)


def _draw_car(view: Image.Image, sprite: Image.Image, camera: Floats, x: float, y: float, heading: float) -> None:
    middle = similarity(1, 0, -sprite.width / 2, -sprite.height / 2)
    for height in (0.5, 0):  # its shadow, then itself
        pose = camera @ similarity(0.5, heading, x + height * scenery.SUN[0], y + height * scenery.SUN[1]) @ middle
        left, top = (round(value) - 64 for value in (camera @ (x, y, 1))[:2])
        to_sprite = np.linalg.inv(similarity(2, 0, -2 * left, -2 * top) @ pose)[:2].ravel().tolist()
        patch = sprite.transform((256, 256), Image.Transform.AFFINE, to_sprite, Image.Resampling.BILINEAR).reduce(2)
        if height:
            view.paste((12, 14, 22), (left, top), patch.getchannel("A").point(lambda alpha: alpha // 2))
        else:
            view.paste(patch, (left, top), patch)
