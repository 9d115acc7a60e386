"""An identity for footage, from its content, so that saved work can tell what it was made from."""

import hashlib
import os
from pathlib import Path

from pitviper.errors import InputError
from pitviper.media.images import is_image_name

SAMPLES = 16
"""Blocks read from a large file, and images read from a folder."""
BLOCK = 2**16


def fingerprint(path: Path) -> str:
    """Hex digits that identify a file, or a folder's images. Copying, moving or renaming does not change them.

    A file of up to 1 MB is read whole. Of a larger file or a folder, only the size and evenly spread
    samples count: that tells two recordings apart, but may miss a small edit. Saved work stores the
    result, so the method must not change.
    """
    try:
        if not path.is_dir():
            return _digest(path).hex()
        # For numbered frames this is their natural order, and it is far quicker to sort by.
        names = sorted(sorted(filter(is_image_name, os.listdir(path))), key=len)  # noqa: PTH208
        sampled = b"".join(_digest(path / names[index]) for index in _spread(len(names)))
        return hashlib.blake2b(b"%d images:" % len(names) + sampled, digest_size=16).hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _digest(path: Path) -> bytes:
    size = path.stat().st_size
    digest = hashlib.blake2b(b"%d bytes:" % size, digest_size=16)
    with path.open("rb") as file:
        for block in _spread(-(-size // BLOCK)):
            file.seek(block * BLOCK)
            digest.update(file.read(BLOCK))
    return digest.digest()


def _spread(count: int) -> list[int]:
    """Up to SAMPLES indexes below `count`, evenly spaced, with the first and the last."""
    return sorted({step * (count - 1) // (SAMPLES - 1) for step in range(SAMPLES)}) if count else []
