"""Progress and messages, on standard error."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from pitviper.media.live import without_secrets

LOG_SECONDS = 10

Item = TypeVar("Item")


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
    began = logged = time.monotonic()
    first = None

    def log(count: int, note: str) -> None:
        nonlocal began, first, logged
        now = time.monotonic()
        if first is None:  # a resumed run does not start at 0
            began, first = now, count
        if not quiet and now - logged > LOG_SECONDS:
            seconds = (now - began) * (total - count) / (count - first) if total and first < count <= total else None
            left = "" if seconds is None else f"{timedelta(seconds=round(seconds))} left"
            say(", ".join(filter(None, (f"{unit} {count}/{total or '?'}", left, note))))
            logged = now

    yield log


def counted(unit: str, items: Collection[Item], quiet: bool = False) -> Iterator[Item]:
    """The items, with progress shown."""
    with progress(unit, len(items), quiet) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done, "")
