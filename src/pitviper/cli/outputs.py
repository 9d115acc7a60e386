"""The files that a command reads, which no output may be."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pitviper.media.images import list_images
from pitviper.outputs import OutputFile


def files_of(*sources: Path | None) -> Iterator[Path]:
    """The sources that were given, and the images of those that are folders."""
    for path in filter(None, sources):
        yield from list_images(path) if path.is_dir() else [path]


def check_outputs(outputs: list[Path], inputs: Iterable[Path]) -> None:
    """Refuse a file that is an input, or that cannot be written."""
    inputs = list(inputs)
    for path in outputs:
        with OutputFile(path, overwrite=True, inputs=inputs):
            pass
