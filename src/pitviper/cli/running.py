"""The part of `pitviper eval` that runs models: with which cameras, on which sequences, and what is left to do."""

import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pitviper.cli.console import progress, say
from pitviper.cli.options import Camera
from pitviper.datasets.benchmarks import Benchmark
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, listed, warn
from pitviper.evaluation.runs import Run, plan_run
from pitviper.evaluation.workers import shard, usable_cores, work
from pitviper.outputs import make_folder
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import read_manifest


class Plan(NamedTuple):
    run: Run
    sequences: list[Sequence]
    """As the run's cameras see them."""


def parse_shard(text: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", "1/1" if text is None else text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard must be like 2/4, from 1/4 to 4/4, not {text}")
    return int(found[1]), int(found[2])


def plan(
    models: list[str], benchmark: Benchmark, tau: float | None, provider: str, camera: Camera, results: Path
) -> list[Plan]:
    """A model that takes one camera at a time gets the visible one, where there are two."""
    plans, paired = [], [bool(one.source and one.thermal) for one in benchmark.sequences]
    for model in models:
        lone = any(paired) and not read_manifest(locate(model)).paired_stages
        own = "visible" if lone and camera == "both" else None if camera == "both" else camera
        seen = [
            one.through(own) if own and (own == camera or both) else one
            for one, both in zip(benchmark.sequences, paired, strict=True)
        ]
        plans.append(Plan(plan_run(model, tau, provider, own, results, benchmark.convention == "got10k"), seen))
    return plans


def complete(plans: list[Plan], part: tuple[int, int], workers: int | None) -> bool:
    """Track what is not there yet of one shard. Returns whether all the shards' results are there."""
    wanting = {(run, one) for run, sequences in plans for one in sequences if not run.has(one)}
    jobs = [(run, one) for run, sequences in plans for one in shard(sequences, *part) if (run, one) in wanting]
    if jobs and not any(one.has_footage for _, one in jobs):
        absent = next(path for path in (jobs[0][1].source, jobs[0][1].thermal) if path and not path.exists())
        raise InputError(f"a model cannot run without footage, such as {absent}; --compare alone needs none")
    for run, sequences in plans:
        make_folder(run.folder)
        kept = sum((run, one) not in wanting for one in sequences)
        say(f"{run.name}: results in {run.folder}" + f", which has {kept} of {len(sequences)} already" * bool(kept))

    failures = {}
    with progress("sequence", len(jobs)) as advance, closing(work(jobs, workers or usable_cores())) as outcomes:
        for count, done in enumerate(outcomes, 1):
            for message in done.warnings:
                warn(message)
            if done.failure:
                failures[done.name] = done.failure
            advance(count, "")
    if failures:
        names = sorted(failures)
        kept_too = "the other sequences are kept, for --sequence to score"
        raise OSError(f"{listed(names)} failed, and {kept_too}; {names[0]}: {failures[names[0]]}")
    if left := len(wanting) - len(jobs):
        say(f"{left} sequences of other shards are left: copy their results here, and repeat the command to score")
    return not left
