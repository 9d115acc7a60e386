"""The black bars around a picture."""

import numpy as np
from PIL import Image

from pitviper.geometry import Heat
from pitviper.media.frame import size_of

BAR_LEVEL = 6


def inside_bars(picture: Heat) -> tuple[int, int, int, int]:
    """Left, top, right and bottom. All of a picture that is black throughout."""
    brightest = picture.max(2) if picture.ndim == 3 else picture
    lit = brightest > BAR_LEVEL if picture.dtype == np.uint8 else brightest != 0
    return Image.fromarray(lit).getbbox() or (0, 0, *size_of(picture))
