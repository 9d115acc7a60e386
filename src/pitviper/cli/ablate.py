"""`pitviper ablate`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from pitviper.cli import options
from pitviper.cli.console import counted, progress, say
from pitviper.cli.extras import extra
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.datasets.checks import survey
from pitviper.errors import InputError
from pitviper.outputs import claim_folder, make_folder
from pitviper.records import write_record
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import read_manifest

REPORT = "variants.json"


def ablate(
    folders: options.FoldersArgument,
    score: Annotated[Path, Option(metavar="FOLDER", help="The labelled sequences to score on.")],
    out: Annotated[Path, Option(help="The folder for the models and the report. A run that stopped there resumes.")],
    variant: Annotated[
        list[str] | None,
        Option(
            help="Any of hift, 435, 354, 453, 543, 534, baseline, ot, ft, pe, rl, resnet. The first is the reference.",
            show_default="all",
        ),
    ] = None,
    seeds: Annotated[int, Option(min=1, max=16, help="Runs of the reference, which show the noise of training.")] = 3,
    start: options.StartOption = None,
    network: Annotated[str | None, Option(help="hift or hift-paper.", show_default="--from's, or hift")] = None,
    changes: options.ChangesOption = None,
    steps: options.StepsOption = 1000,
    batch: options.BatchOption = 16,
    learning_rate: options.RateOption = 2e-3,
    starts: Annotated[int, Option(min=1, max=100, help="Start frames in each scored sequence.")] = 3,
    frames: options.FramesOption = 1000,
    device: options.DeviceOption = "cpu",
    threads: options.TorchThreadsOption = None,
    workers: options.WorkersOption = 0,
    cache: options.CacheOption = 2,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Train HiFT's variants on the same pairs, score them, and print the table beside the paper's."""
    sequences = open_benchmark(score).sequences
    with extra("train", "ablate"):
        from pitviper.analysis import ablation, variants
        from pitviper.cli.settings import as_hift, find_origin, find_recipe
        from pitviper.training import checkpoints, devices, footage, loop, packaging, peers

    names = variants.chosen_variants(variant or [])
    origin = find_origin(start, network or _default_network(start), changes or [])
    base = as_hift(origin.settings)
    trials = [ablation.Trial(names[0], seed) for seed in range(seeds)] + [ablation.Trial(name, 0) for name in names[1:]]
    models = {trial: out / f"{trial.variant}-{trial.seed}" for trial in trials}
    sources, recipe = survey(folders), find_recipe(None, steps=steps, batch=batch, learning_rate=learning_rate)
    data = footage.Footage(sources, base.target_side, cache)
    plan = checkpoints.Plan(
        recipe, 0, origin.name, checkpoints.data_name(sources), content=checkpoints.data_fingerprint(sources)
    )

    with ExitStack() as claimed:
        with devices.claim(device, threads) as chosen:
            if peers.find_peers().rank == 0:
                claimed.enter_context(claim_folder(out))
            resumed = any(out.glob(f"*/{checkpoints.FILE_NAME}"))
            if not (overwrite or resumed) and (
                (out / REPORT).exists() or any(map(packaging.model_files, models.values()))
            ):
                raise InputError(f"{out} already holds results: choose another --out, or replace them with --overwrite")
            runs = []
            for trial, folder in models.items():
                settings = variants.VARIANTS[trial.variant].of(base)
                own = replace(plan, seed=trial.seed)
                runs.append(loop.Run(settings, origin.weights, own, folder / checkpoints.FILE_NAME, chosen, overwrite))
            for folder in models.values():
                make_folder(folder)
            with progress("step", steps, quiet=runs[0].peers.rank > 0) as advance:
                for reports in loop.train_together(runs, data, workers):
                    advance(reports[0].step, "")
        if runs[0].peers.rank > 0:
            return
        for run in runs:
            packaging.package(run.network, run.checkpoint.parent, origin.inherited)

        comparison = ablation.Comparison(models, starts)
        try:
            for sequence in counted("sequence", sequences):
                comparison.add(sequence, frames)
        finally:  # a bad sequence or Ctrl-C loses none of those before it
            if comparison.names:
                report = ablation.Report(
                    steps=steps, batch=batch, starts=starts, sequences=comparison.names, rows=comparison.rows()
                )
                write_record(out / REPORT, report)
                print(ablation.table(report))
                say(f"wrote {out / REPORT}")


def _default_network(start: str | None) -> str | None:
    """A HiFT model to start from keeps its settings."""
    return None if start and read_manifest(locate(start)).network == "hift" else "hift"
