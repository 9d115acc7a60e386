"""Boxes, scores and trails, drawn on frames."""

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pitviper.geometry import Box, Pixels, centre

# BGR, like the frames.
COLOURS = ((60, 230, 255), (255, 220, 70), (120, 255, 120), (255, 130, 240), (70, 160, 255), (255, 255, 255))
LOST_COLOUR = (80, 80, 255)
TRAIL_FRAMES = 45


class Mark(NamedTuple):
    name: str
    box: Box
    score: float
    lost: bool
    colour: int | None = None
    """An index into COLOURS, which wraps round. Without it, targets take the colours in the order that they appear."""


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


class Overlay:
    """Remembers each target's recent centres, for its trail."""

    def __init__(self) -> None:
        self._trails: defaultdict[str, deque[tuple[float, float]]] = defaultdict(lambda: deque(maxlen=TRAIL_FRAMES))

    def draw(self, image: Pixels, marks: Iterable[Mark]) -> Pixels:
        """A copy of the image with the marks on it."""
        canvas = Image.fromarray(image)
        pen = ImageDraw.Draw(canvas, "RGBA")
        line = max(2, round(max(canvas.size) / 640))
        for mark in marks:
            trail = self._trails[mark.name]
            index = list(self._trails).index(mark.name) if mark.colour is None else mark.colour
            colour = LOST_COLOUR if mark.lost else COLOURS[index % len(COLOURS)]
            if mark.lost:
                trail.clear()
            else:
                trail.append(centre(mark.box))
            x, y, w, h = mark.box
            for age, (start, end) in enumerate(pairwise(reversed(trail))):
                if not (x < end[0] < x + w and y < end[1] < y + h):  # leave the target itself in view
                    pen.line((start, end), (*colour, round(230 * (1 - age / TRAIL_FRAMES))), line)
            pen.rectangle((x - line, y - line, x + w + line - 1, y + h + line - 1), outline=colour, width=line)
            text = f"{mark.name}: {'lost' if mark.lost else format(mark.score, '.2f')}"
            font, tall = _font(7 * line), 9 * line
            wide = pen.textlength(text, font) + 4 * line
            left = max(0, min(x - line, canvas.width - wide))
            top = y - line - tall if y - line - tall >= 0 else min(y + h + line, canvas.height - tall)
            pen.rectangle((left, top, left + wide, top + tall), colour)
            pen.text((left + 2 * line, top + tall / 2), text, (0, 0, 0), font, anchor="lm")
        return np.asarray(canvas)
