"""`pitviper ablate`, `layers` and `hift-labels`: the papers' experiments and figures."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pitviper.cli import options
from pitviper.cli.console import counted, progress, say
from pitviper.cli.options import extra
from pitviper.cli.prompts import parse_box
from pitviper.datasets.benchmarks import open_benchmark
from pitviper.datasets.sequences import Sequence
from pitviper.datasets.sources import survey
from pitviper.errors import InputError
from pitviper.geometry import box_around
from pitviper.outputs import OutputFile, check_replaceable, claim_numbered, make_folder, output_folder
from pitviper.records import write_record
from pitviper.runtime.graphs import DEFAULT, locate
from pitviper.runtime.manifest import read_manifest
from pitviper.tracking.inputs import as_box

ABLATION_REPORT = "variants.json"
TAUS = (0, 0.5, 0.65, 0.85, 0.95, 1)
LAYER_FILES = ("layers.json", "layers.png", "exits.png", "score-maps.png")
PICTURES = ".png", ".pdf", ".svg"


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
        from pitviper.analysis import ablation
        from pitviper.cli import fitting
        from pitviper.training import checkpoints, distributed, footage, loop, packaging
        from pitviper.training.origin import as_hift, find_origin, find_recipe

    names = ablation.chosen_variants(variant or [])
    origin = find_origin(start, network or _default_network(start), changes or [])
    base = as_hift(origin.settings)
    trials = [ablation.Trial(names[0], seed) for seed in range(seeds)] + [ablation.Trial(name, 0) for name in names[1:]]
    models = {trial: out / f"{trial.variant}-{trial.seed}" for trial in trials}
    sources, recipe = survey(folders), find_recipe(None, steps=steps, batch=batch, learning_rate=learning_rate)
    data = footage.Footage(sources, base.target_side, cache)
    plan = checkpoints.Plan(recipe, 0, origin.name).with_data(sources)

    with fitting.claim_run(out, list(models.values()), origin, overwrite):
        with distributed.claim(device, threads) as chosen:
            runs = []
            for trial, folder in models.items():
                settings = ablation.VARIANTS[trial.variant].of(base)
                own = replace(plan, seed=trial.seed)
                runs.append(loop.Run(settings, origin.weights, own, folder / checkpoints.FILE_NAME, chosen, overwrite))
            check_replaceable([out / ABLATION_REPORT], overwrite)
            for folder in models.values():
                make_folder(folder)
            with progress("step", steps, quiet=runs[0].group.rank > 0) as advance:
                for reports in loop.train_together(runs, data, workers):
                    advance(reports[0].step, "")
        if runs[0].group.rank > 0:
            return
        for run in runs:
            packaging.package(run.network, run.checkpoint.parent, origin.inherited)

        comparison = ablation.Comparison(models, starts)
        stopped = _analyse(sequences, lambda sequence: comparison.add(sequence, frames))
        report = ablation.Report(
            steps=steps, batch=batch, starts=starts, sequences=comparison.names, rows=comparison.rows()
        )
        print(ablation.table(report))
        path = out / ABLATION_REPORT
        if stopped:
            path = claim_numbered(path, "partial", ".json", Path, out)
        write_record(path, report)
        say(f"wrote {path}")
        if stopped:
            raise stopped


def _analyse(sequences: list[Sequence], add: Callable[[Sequence], object]) -> BaseException | None:
    """Returns the bad input or Ctrl-C that ended it early, if there are sequences before that to report."""
    for done, sequence in enumerate(counted("sequence", sequences)):
        try:
            add(sequence)
        except (InputError, KeyboardInterrupt) as error:
            if done == 0:
                raise
            return error
    return None


def _default_network(start: str | None) -> str | None:
    """A HiFT model to start from keeps its settings."""
    return None if start and read_manifest(locate(start)).network == "hift" else "hift"


def layers(
    folder: Annotated[Path, Argument(help="A labelled sequence, or a folder of them, with either camera or both.")],
    model: Annotated[str, Option(help="adtrack, or a folder with an ADTrack model.")] = DEFAULT,
    out: Annotated[Path, Option(help="The folder for the JSON and the plots.")] = Path("pitviper-layers"),
    tau: Annotated[
        list[float] | None,
        Option(help="A threshold to try beside the model's own. Repeatable.", show_default=", ".join(map(str, TAUS))),
    ] = None,
    frames: options.FramesOption = 300,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Show how soon the score map settles, what each layer is worth, and what tau trades."""
    sequences = open_benchmark(folder).sequences
    with extra("train", "layers"):
        from pitviper.analysis.layers import Analysis, plot_exits, plot_layers, plot_strips, tables

    analysis = Analysis(model, tau or TAUS)
    with output_folder(out, lambda folder: [folder / name for name in LAYER_FILES], overwrite=overwrite) as place:
        stopped = _analyse(sequences, lambda sequence: analysis.add(sequence, frames))
        report = analysis.report()
        print(tables(report))
        if stopped:
            place = claim_numbered(Path("layers"), "partial", "", Path, out)
            place.mkdir()
        write_record(place / LAYER_FILES[0], report)
        plot_layers(report, place / LAYER_FILES[1])
        plot_exits(report, place / LAYER_FILES[2])
        plot_strips(analysis.strips, place / LAYER_FILES[3])
        if stopped:
            say(f"wrote the results so far in {place}")
            raise stopped
    say(f"wrote {', '.join(LAYER_FILES)} in {out}")


def hift_labels(
    out: Annotated[Path, Option(help=f"The picture to write: {', '.join(PICTURES)}.")] = Path("hift-labels.png"),
    box: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="The target, in pixels of the search crop.", show_default="near its middle"),
    ] = None,
    network: Annotated[str, Option(help="hift or hift-paper.")] = "hift-paper",
    changes: options.ChangesOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Draw HiFT's three label maps, with their rectangles and circles."""
    if out.suffix.lower() not in PICTURES:
        raise InputError(f"--out must end in one of {', '.join(PICTURES)}, not {out.name}")
    with extra("train", "hift-labels"):
        from pitviper.analysis.label_figure import draw_labels
        from pitviper.training.origin import as_hift, find_origin

    settings = as_hift(find_origin(None, network, changes or []).settings)
    size, side = settings.search_size, settings.target_side
    target = box_around(0.51 * size, 0.48 * size, 1.2 * side, 0.95 * side)
    if box is not None:
        target = as_box(parse_box(box), size, size)
    with OutputFile(out, overwrite=overwrite) as output:
        draw_labels(target, settings, output.draft)
    say(f"wrote {out}")
