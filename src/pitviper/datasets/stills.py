"""Labelled stills: images with object masks, or images with boxes in YOLO's text format.

Either kind may have thermal pictures of the same names in `thermal/`.
"""

from dataclasses import dataclass
from pathlib import Path

from pitviper.media.images import list_images


@dataclass(frozen=True)
class Still:
    image: Path
    label: Path | None
    thermal: Path | None = None
    """The same scene through a thermal camera, aligned with the image."""


def find_masked(root: Path) -> list[Still]:
    """Images in a folder named like `*Image*`, with a mask of the same name in one like `*Mask*`."""
    masks = {mask.stem.removesuffix("_mask"): mask for mask in _images_under(root, "mask")}
    images, heat = _images_under(root, "image", but="mask"), _thermal_images(root)
    return [Still(image, masks[image.stem], heat.get(image.stem)) for image in images if image.stem in masks]


def find_boxed(root: Path) -> list[Still]:
    """Images in `images/`, with rows of class, centre x, centre y, w, h (0 to 1) in `labels/`.

    An image with a partner in `thermal/` is of use even without a label.
    """
    texts = (path for path in root.glob("*/*") if (path.parent.name.lower(), path.suffix.lower()) == ("labels", ".txt"))
    labels = {path.stem: path for path in texts}
    heat, masked = _thermal_images(root), {still.image for still in find_masked(root)}
    stills = (Still(image, labels.get(image.stem), heat.get(image.stem)) for image in _images_under(root, "images"))
    return [still for still in stills if still.label or (still.thermal and still.image not in masked)]


def _thermal_images(root: Path) -> dict[str, Path]:
    return {image.stem: image for image in _images_under(root, "thermal")}


def _images_under(root: Path, word: str, but: str = "/") -> list[Path]:
    folders = sorted(folder for folder in root.iterdir() if folder.is_dir() and word in folder.name.lower())
    return [image for folder in folders if but not in folder.name.lower() for image in list_images(folder)]
