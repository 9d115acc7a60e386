"""A picture for checking an alignment by eye."""

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from pitviper import homography
from pitviper.geometry import Floats, ImageArray, Pixels
from pitviper.media.frame import size_of
from pitviper.media.thermal import GainControl

WIDEST, SQUARES = 960, 10
EDGE_COLOUR = (255, 40, 200)


def check_picture(image: Pixels, heat: ImageArray, matrix: Floats) -> Image.Image:
    """Side by side: the thermal edges drawn on the visible picture, and the two as a chequerboard."""
    visible = Image.fromarray(image[..., ::-1])
    visible.thumbnail((WIDEST, WIDEST))
    to_thermal = np.linalg.inv(homography.stretch(size_of(image), visible.size) @ matrix)
    toned = Image.fromarray(GainControl.measure(heat).apply(heat))
    thermal = homography.resample(toned, to_thermal, visible.size)
    covered = homography.resample(Image.new("L", toned.size, 255), to_thermal, visible.size)

    down, across = np.gradient(np.pad(np.asarray(thermal.filter(ImageFilter.GaussianBlur(1)), np.float32), 1, "edge"))
    slope = np.hypot(down, across)[1:-1, 1:-1] * (np.asarray(covered.filter(ImageFilter.MinFilter(7))) > 0)
    faint, strong = np.quantile(slope, [0.9, 0.99])
    edges = Image.fromarray((200 * ((slope - faint) / (strong - faint + 1e-6)).clip(0, 1)).astype(np.uint8))
    drawn = Image.composite(Image.new("RGB", visible.size, EDGE_COLOUR), visible, edges)
    outline = homography.project(np.linalg.inv(to_thermal), homography.corners(toned.size))
    ImageDraw.Draw(drawn).polygon(outline.ravel().tolist(), outline=EDGE_COLOUR)

    rows, columns = np.indices(visible.size[::-1]) * SQUARES // visible.width
    squares = ImageChops.darker(Image.fromarray(((rows + columns) % 2 * 255).astype(np.uint8)), covered)
    chequered = Image.composite(thermal.convert("RGB"), visible, squares)
    return Image.fromarray(np.hstack([np.asarray(drawn), np.asarray(chequered)]))
