"""Checks on what a caller hands the tracker, made before any state changes."""

import math
from collections.abc import Iterable

import numpy as np

from pitviper.errors import InputError
from pitviper.geometry import LEAST_EXTENT, Box, ImageArray, Pixels, Point
from pitviper.media.frame import Frame, check_size, size_of

MAX_TARGETS = 256
MAX_BOXES = 4096
MAX_NAME = 100


def as_pictures(
    frame: Frame | Pixels | None, thermal: ImageArray | None, rgb: bool
) -> tuple[Pixels | None, ImageArray | None]:
    """The visible and the thermal picture, without copies. At least one is there. `rgb` is about plain arrays."""
    own = frame if isinstance(frame, Frame) else None
    image = frame.image if isinstance(frame, Frame) else frame
    heat = own.thermal if own and thermal is None else thermal
    if image is None and heat is None:
        raise InputError("a frame must be a NumPy array or come from pitviper.read, not None")
    return (
        None if image is None else _as_image(image, rgb and not own),
        None if heat is None else _as_heat(heat, rgb and thermal is not None),
    )


def _layered(picture: ImageArray, name: str, rgb: bool) -> ImageArray:
    """(H, W, 1), or (H, W, 3) in BGR, from an array of one, three or four channels."""
    if not isinstance(picture, np.ndarray):
        raise InputError(f"a {name} must be a NumPy array or come from pitviper.read, not {type(picture).__name__}")
    layered = picture[..., None] if picture.ndim == 2 else picture
    if layered.ndim != 3 or layered.shape[2] not in (1, 3, 4) or not layered.size:
        raise InputError(f"a {name} must have the shape (H, W), (H, W, 3) or (H, W, 4), not {picture.shape}")
    check_size(f"the {name}", *size_of(layered))
    return layered[..., 2::-1] if rgb else layered[..., :3]


def _as_image(image: Pixels, rgb: bool) -> Pixels:
    layered = _layered(image, "frame", rgb)
    if layered.dtype != np.uint8:
        raise InputError(f"a frame must hold uint8 values, not {image.dtype}; raw thermal counts go in thermal=")
    return layered if layered.shape[2] == 3 else np.broadcast_to(layered, (*layered.shape[:2], 3))


def _as_heat(heat: ImageArray, rgb: bool) -> ImageArray:
    layered = _layered(heat, "thermal frame", rgb)
    if layered.dtype.kind not in "uif":
        raise InputError(f"a thermal frame must hold integers or floats, not {heat.dtype}")
    return layered if layered.shape[2] == 3 and layered.dtype == np.uint8 else layered[..., layered.shape[2] // 2]


def as_time(frame: Frame | Pixels | None, time: float | None) -> float | None:
    if time is not None and not math.isfinite(time):
        raise InputError(f"time must be a finite number of seconds, not {time}")
    return frame.time if time is None and isinstance(frame, Frame) else time


def check_name(name: str) -> str:
    if not isinstance(name, str):
        raise InputError(f"a target's name must be text, not {name!r}")
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InputError(f"a target's name must be 1 to {MAX_NAME} printable characters, not {name[: MAX_NAME + 1]!r}")
    return name


def check_box(values: Iterable[float] | None) -> Box:
    """Four numbers as a box. One that was dragged backwards, with a negative side, is turned round."""
    try:
        box = Box(*(float(value) for value in (() if values is None or isinstance(values, str) else values)))
    except (TypeError, ValueError) as error:
        raise InputError(f"a box must be four numbers, x, y, w, h, not {values!r}") from error
    if not all(map(math.isfinite, box)):
        raise InputError(f"the box {_shown(box)} must be four finite numbers")
    if min(abs(box.w), abs(box.h)) < LEAST_EXTENT:
        raise InputError(f"the box {_shown(box)} is empty: its width and height must be at least 1 pixel")
    return Box(box.x + min(box.w, 0), box.y + min(box.h, 0), abs(box.w), abs(box.h))


def as_box(values: Iterable[float] | None, width: int, height: int) -> Box:
    """The part of a box that lies in the picture."""
    box = check_box(values)
    left, top = max(box.x, 0.0), max(box.y, 0.0)
    inside = Box(left, top, min(box.w - (left - box.x), width - left), min(box.h - (top - box.y), height - top))
    if min(inside.w, inside.h) < LEAST_EXTENT:
        raise InputError(f"the box {_shown(box)} is outside the {width}x{height} picture")
    return inside


def _shown(numbers: Iterable[float]) -> str:
    return ",".join(f"{value:g}" for value in numbers)


def check_prompt(box: Iterable[float] | None, point: Iterable[float] | None) -> Box | Point:
    """What a target starts from: a box or a point, not both."""
    if point is None:
        return check_box(box)
    if box is not None:
        raise InputError("give a box or a point, not both")
    try:
        x, y = map(float, () if isinstance(point, str) else point)
    except (TypeError, ValueError) as error:
        raise InputError(f"a point must be two numbers, x and y, not {point!r}") from error
    if not math.isfinite(x + y):
        raise InputError(f"the point {_shown((x, y))} must be two finite numbers")
    return Point(x, y)
