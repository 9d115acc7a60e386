"""Tracking sequences side by side, each in a process of its own."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import NamedTuple

from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError
from pitviper.evaluation.runs import Run, track_sequence

Job = tuple[Run, Sequence]
MOST_ON_WINDOWS = 61
"""Python refuses a larger pool of processes there."""


class Done(NamedTuple):
    name: str
    warnings: list[str]
    failure: str | None = None
    """Why the sequence could not be tracked. It does not stop the others."""


def shard(sequences: list[Sequence], index: int, count: int) -> list[Sequence]:
    """Part `index` of `count`, from 1. The parts are about equally long, and the longest sequences come first."""
    return sorted(sequences, key=lambda one: (-one.length, one.name))[index - 1 :: count]


def work(jobs: list[Job], workers: int) -> Generator[Done]:
    workers = min(workers, len(jobs), MOST_ON_WINDOWS if sys.platform == "win32" else workers)
    if workers <= 1:
        yield from map(_attempt, jobs)
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _exit_with_parent) as pool:
        try:
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, so that Ctrl-C is reported only once
            futures = [pool.submit(_attempt, job) for job in jobs]
            signal.signal(signal.SIGINT, handler)
            yield from (future.result() for future in as_completed(futures))
        except BrokenExecutor as error:
            raise OSError("a worker was killed, perhaps for memory: repeat the command with fewer --workers") from error
        except BaseException:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            raise


def _attempt(job: Job) -> Done:
    try:
        return Done(job[1].name, track_sequence(*job))
    except InputError as error:
        return Done(job[1].name, [], str(error))


def _exit_with_parent() -> None:
    """A worker ends with its parent, however that one ends."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
