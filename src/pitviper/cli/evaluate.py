"""`pitviper eval` and `pitviper vot`: scoring trackers on benchmarks."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from pitviper.cli import options
from pitviper.cli.console import printable, progress, say
from pitviper.cli.guide import fetch_weights, weights_if_asked
from pitviper.cli.options import extra
from pitviper.datasets.benchmarks import NAMES, Benchmark, open_benchmark
from pitviper.datasets.sequences import Sequence
from pitviper.errors import InputError, listed, warn
from pitviper.evaluation.conventions import CONVENTIONS, find_convention
from pitviper.evaluation.results import find_result_sets
from pitviper.evaluation.runs import Run, plan_run
from pitviper.evaluation.scoring import score
from pitviper.evaluation.summary import summarise
from pitviper.evaluation.workers import shard, work
from pitviper.outputs import make_folder, output_folder
from pitviper.reports.tables import as_text
from pitviper.runtime.graphs import DEFAULT
from pitviper.tracking.session import Model, Tracker, backend_of, usable_cores

MAX_TRACKERS = 256


def evaluate(
    folder: Annotated[Path, Argument(help="A benchmark as it is downloaded, or your own labelled sequences.")],
    model: Annotated[
        list[str] | None,
        Option(help="A model to run, by name or folder. Repeatable.", show_default=f"{DEFAULT}; none with --compare"),
    ] = None,
    compare: Annotated[
        list[Path] | None, Option(metavar="FOLDER", help="One tracker's results, or a folder of such. Repeatable.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FOLDER", help="Write the page, tables and figures here.")] = None,
    benchmark: Annotated[str | None, Option(help=f"{', '.join(NAMES)}.", show_default="recognised")] = None,
    convention: Annotated[
        str | None, Option(help=f"{', '.join(CONVENTIONS)}.", show_default="the benchmark's own")
    ] = None,
    sequence: Annotated[list[str] | None, Option(help="Only these, by name or pattern: car*. Repeatable.")] = None,
    results: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Where runs are kept, and resumed.", show_default="pitviper-results/BENCHMARK"),
    ] = None,
    camera: Annotated[
        options.Camera, Option(case_sensitive=False, help="What a run sees of sequences with two cameras.")
    ] = "both",
    guide: options.GuideIfAskedOption = False,
    guide_weights: options.GuideWeightsOption = None,
    tau: options.TauOption = None,
    provider: options.ProviderOption = "cpu",
    workers: Annotated[
        int | None, Option(min=1, max=256, help="Sequences tracked at once.", show_default="one for each core")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only part I of N, counted from 1.")] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Score models and other trackers' results on a benchmark, by its own convention."""
    models = model or ([] if compare else [DEFAULT])
    guided = guide_weights or guide
    changed = camera != "both" or provider != "cpu" or any(one is not None for one in (results, tau, shard))
    if not models and (guided or changed):
        raise InputError("--guide, --results, --camera, --tau, --provider and --shard are for a run: add --model")
    part, rule = parse_shard(shard), None if convention is None else find_convention(convention)
    if report:
        with extra("eval", "--report"):
            from pitviper.reports.report import PAGE, check_folder, report_files, write_report

    with _noted() as notes, ExitStack() as stack:
        whole = open_benchmark(folder, benchmark)
        found, rule = _chosen(whole, sequence or []), rule or CONVENTIONS[whole.convention]
        sequences = [
            one.through(camera) if camera == "thermal" and not rule.both_truths else one for one in found.sequences
        ]
        wanted, known = ([one.name for one in each.sequences] for each in (found, whole))
        withheld = any(one.extent == "withheld" for one in sequences)
        if withheld and (compare or report):
            raise InputError(f"this split of {found.name} has no truth, and only its server can score it")
        result_sets = [one for path in compare or [] for one in find_result_sets(path, wanted, known)]
        results = results or Path("pitviper-results") / found.name
        plans = _plan_runs(models, found, tau, provider, camera, results, guided)
        names = [(one.run.name, one.run.folder) for one in plans] + [(one.name, one.folder) for one in result_sets]
        labels = _labels(names)
        with extra("eval", "a MATLAB file"):
            scored = [score(sequences, one.tracks, rule) for one in result_sets]
        if report:
            check_folder(report)
            draft = stack.enter_context(output_folder(report, report_files, overwrite=overwrite))
        if not _complete(plans, part, workers):
            return None
        if withheld:
            return say(f"for {found.name}'s server, zip the sequences' folders in {plans[0].run.folder}")
        scored[:0] = [score(sequences, one.run.tracks, rule) for one in plans]
        named = dict(zip(labels, scored, strict=True))
        summary = summarise(found, named, rule, list(notes))
        print("\n".join(map(printable, as_text(summary))), flush=True)
        if report:
            write_report(draft, summary, sequences, named)
    if report:
        say(f"wrote {report / PAGE}")
    return None


def _chosen(benchmark: Benchmark, patterns: list[str]) -> Benchmark:
    wanted = {one.name for one in benchmark.sequences if not patterns}
    for pattern in patterns:
        names = [one.name for one in benchmark.sequences]
        matched = [name for name in names if name == pattern or fnmatchcase(name.lower(), pattern.lower())]
        if not matched:
            hint = "repeat --sequence for each" if "," in pattern else f"its first is {names[0]}"
            raise InputError(f"{benchmark.name} has no sequence like {pattern}; {hint}")
        wanted.update(matched)
    if benchmark.usual_count not in (None, len(wanted)):
        warn(f"papers score {benchmark.usual_count} sequences of {benchmark.name}, not these {len(wanted)}")
    return benchmark._replace(sequences=[one for one in benchmark.sequences if one.name in wanted])


def _labels(trackers: list[tuple[str, Path]]) -> list[str]:
    """Trackers of one name are told apart by their folders."""
    if len(trackers) > MAX_TRACKERS:
        raise InputError(f"there are {len(trackers)} trackers; the limit is {MAX_TRACKERS}")
    names = [name for name, _ in trackers]
    labels = [printable(name if names.count(name) == 1 else f"{name} ({folder})") for name, folder in trackers]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"{repeated[0]} is given twice")
    return labels


@contextmanager
def _noted() -> Iterator[list[str]]:
    """Warnings are told as usual, and kept for the report."""
    notes, show = list[str](), warnings.showwarning

    def note(message: Warning | str, *arguments: object) -> None:
        notes.append(printable(str(message)))
        show(message, *arguments)  # type: ignore[arg-type]

    with warnings.catch_warnings():
        warnings.showwarning = note  # type: ignore[assignment]
        yield notes


class Plan(NamedTuple):
    run: Run
    sequences: list[Sequence]
    """As the run's cameras see them."""


def parse_shard(text: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", "1/1" if text is None else text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard must be like 2/4, from 1/4 to 4/4, not {text}")
    return int(found[1]), int(found[2])


def _plan_runs(
    models: list[str],
    benchmark: Benchmark,
    tau: float | None,
    provider: str,
    camera: options.Camera,
    results: Path,
    guide: bool | Path,
) -> list[Plan]:
    """A model that takes one camera at a time gets the visible one, where there are two."""
    plans, paired = [], [bool(one.source and one.thermal) for one in benchmark.sequences]
    for model in models:
        own = None if camera == "both" else camera
        if own is None and any(paired) and not backend_of(Model(model, provider=provider)).takes_both_cameras:
            own = "visible"
        seen = [
            one.through(own) if own and (own == camera or both) else one
            for one, both in zip(benchmark.sequences, paired, strict=True)
        ]
        plans.append(Plan(plan_run(model, tau, provider, own, results, benchmark.convention == "got10k", guide), seen))
    return plans


def _complete(plans: list[Plan], part: tuple[int, int], workers: int | None) -> bool:
    """Track what is not there yet of one shard. Returns whether all the shards' results are there."""
    wanting = {(run, one) for run, sequences in plans for one in sequences if not run.has(one)}
    jobs = [(run, one) for run, sequences in plans for one in shard(sequences, *part) if (run, one) in wanting]
    if jobs and not any(one.has_footage for _, one in jobs):
        absent = next(path for path in (jobs[0][1].source, jobs[0][1].thermal) if path and not path.exists())
        raise InputError(f"a model cannot run without footage, such as {absent}; --compare alone needs none")
    if jobs and (guide := jobs[0][0].guide):  # once, and not in each worker
        fetch_weights(None if guide is True else guide)
    for run, sequences in plans:
        make_folder(run.folder)
        kept = sum((run, one) not in wanting for one in sequences)
        already = f", which has {kept} of {len(sequences)} already" if kept else ""
        say(f"{run.name}: results in {run.folder}{already}")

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


def vot(
    model: options.ModelOption = DEFAULT,
    camera: Annotated[options.Camera, Option(case_sensitive=False, help="The channels to ask for.")] = "visible",
    guide: options.GuideIfAskedOption = False,
    guide_weights: options.GuideWeightsOption = None,
    tau: options.TauOption = None,
    provider: options.ProviderOption = "cpu",
) -> None:
    """Let the VOT toolkit drive the tracker: this is the command for its trackers.ini."""
    with extra("vot", "vot"):
        from pitviper.adapters.vot import serve

    shared = Model(model, provider=provider)
    backend_of(shared, tau)  # a bad tau is refused before any download
    serve(
        Tracker(shared, guide=weights_if_asked(guide, guide_weights), tau=tau), camera != "thermal", camera != "visible"
    )
