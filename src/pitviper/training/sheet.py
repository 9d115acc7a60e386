"""A picture of the first training pairs, to see that the boxes sit on their objects."""

import io
from pathlib import Path

from PIL import Image, ImageDraw

from pitviper.geometry import Box, Pixels
from pitviper.outputs import write_whole
from pitviper.training.batches import Batches
from pitviper.training.cameras import Recording

FILE_NAME = "pairs.jpg"
LEGEND = (
    "Small: the template, and a later one. Large: where it is sought; no box means that it is absent. "
    "Blur, colours, pasting and made-up thermal are on purpose."
)
SIGNATURE = b"training pairs, by pitviper"
COLUMNS, ROWS, TILE, GAP = 6, 6, 192, 8


def write_sheet(batches: Batches, path: Path) -> None:
    width, half = TILE * 3 // 2 + GAP, TILE // 2
    sheet = Image.new("RGB", (COLUMNS * width + GAP, ROWS * (TILE + GAP) + 5 * GAP), "white")
    ImageDraw.Draw(sheet).text((GAP, sheet.height - 4 * GAP), LEGEND, "black", font_size=20)
    pairs = (batches.pair(step, 0) for step in range(2 * COLUMNS * ROWS))
    clear = (pair for pair in pairs if _clear(pair))
    views = ((pair, camera) for pair in clear for camera in range(len(pair.search)))
    for place, (pair, camera) in zip(range(COLUMNS * ROWS), views, strict=False):
        x, y = GAP + place % COLUMNS * width, GAP + place // COLUMNS * (TILE + GAP)
        for row, (crops, box) in enumerate(zip(pair.templates, pair.template_boxes, strict=True)):
            sheet.paste(_tile(crops[camera], box, half), (x, y + row * half))
        sheet.paste(_tile(pair.search[camera], pair.box if pair.present else None, TILE), (x + half, y))
    sheet.save(stream := io.BytesIO(), "JPEG", quality=90, comment=SIGNATURE)
    write_whole(path, stream.getvalue())


def is_sheet(path: Path) -> bool:
    return path.is_file() and SIGNATURE in path.read_bytes()


def _clear(pair: Recording) -> bool:
    """No camera is blinded."""
    return (len(pair.search) == 1 or all(pair.matchable)) and bool(pair.search.std((1, 2, 3)).min() > 5)


def _tile(crop: Pixels, box: Box | None, size: int) -> Image.Image:
    tile = Image.fromarray(crop[..., ::-1]).resize((size, size))
    if box:
        x, y, w, h = (value * size / len(crop) for value in box)
        ImageDraw.Draw(tile).rectangle((x, y, x + w, y + h), outline="lime")
    return tile
