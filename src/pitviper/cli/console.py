"""Progress and messages, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pitviper.media.addresses import without_secrets

LOG_SECONDS = 10


def printable(text: str) -> str:
    """One line, whatever a file's name holds."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    print(printable(without_secrets(message)), file=sys.stderr)


@contextmanager
def progress(unit: str, total: int | None, quiet: bool = False) -> Iterator[Callable[[int, str], None]]:
    """A function to call with the count so far and a note: a bar on a terminal, a line now and then in a log."""
    if not quiet and sys.stderr.isatty():
        from rich.console import Console  # imported late: it would delay every piped run's first row
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        columns = unit, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=total)
            yield lambda count, note: bar.update(task, completed=count, description=note)
        return
    logged = time.monotonic()

    def log(count: int, note: str) -> None:
        nonlocal logged
        if not quiet and time.monotonic() - logged > LOG_SECONDS:
            say(f"{unit} {count}/{total or '?'} {note}")
            logged = time.monotonic()

    yield log
