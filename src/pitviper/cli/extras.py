"""Commands whose libraries come with an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from pitviper.errors import InputError


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Around the imports that need it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'{purpose} needs {error.name}: in pitviper\'s folder, pip install ".[{name}]"') from error
