"""The part of `pitviper train` that needs PyTorch: claiming the folder, the steps, and the model with its card."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from torch import distributed
from torch.utils.tensorboard import SummaryWriter

from pitviper.cli.console import counted, progress, say
from pitviper.datasets.sources import MOST_HELD_VIDEOS, Source
from pitviper.errors import InputError, counted_as
from pitviper.nets.catalogue import Settings
from pitviper.outputs import check_distinct, check_replaceable, claim_folder, write_whole
from pitviper.runtime.graphs import Graphs
from pitviper.runtime.manifest import Precision, read_manifest, write_manifest
from pitviper.training import card, checkpoints, sheet
from pitviper.training.agreement import mean_overlap
from pitviper.training.assessment import Assessment
from pitviper.training.batches import samples
from pitviper.training.footage import Footage
from pitviper.training.loop import Report, Run
from pitviper.training.origin import Origin
from pitviper.training.packaging import model_files, package

LOGS, LOG_STEPS = "tensorboard", 10
SCORED_PAIRS = 300


@contextmanager
def claim_run(out: Path, models: list[Path], origin: Origin, overwrite: bool) -> Iterator[None]:
    """Hold `out` for a run that writes these model folders. One with a checkpoint is left for `Run` to judge."""
    if (
        distributed.is_torchelastic_launched() and int(os.environ["RANK"]) > 0
    ):  # under torchrun, only the first process writes
        yield
        return
    inputs = [
        *([origin.backbone] if origin.backbone else []),
        *(model_files(origin.parent[0]) if origin.parent else []),
    ]
    with claim_folder(out):
        for folder in models:
            checkpoint, pairs = folder / checkpoints.FILE_NAME, folder / sheet.FILE_NAME
            check_distinct([checkpoint, *model_files(folder)], inputs)
            if checkpoint.exists():
                continue
            if model_files(folder) and not overwrite:
                raise InputError(
                    f"{folder} already holds a model: choose another --out, or replace it with --overwrite"
                )
            check_replaceable([folder / card.FILE_NAME, *([] if sheet.is_sheet(pairs) else [pairs])], overwrite)
        yield


def fit(run: Run, data: Footage, workers: int) -> None:
    plan, reports, recent = run.plan, run.train(data, workers), deque[Report](maxlen=100)
    if run.peers.rank > 0:
        recent.extend(reports)
        return
    if run.step:
        say(f"resuming at step {run.step}")
    unit, total = ("second", round(60 * plan.minutes)) if plan.minutes else ("step", plan.recipe.steps)
    log = SummaryWriter(run.checkpoint.with_name(LOGS), purge_step=run.step + 1, flush_secs=20)
    with log, progress(unit, total) as advance:
        try:
            for report in reports:
                recent.append(report)
                means = {
                    "loss": fmean(one.loss for one in recent),
                    "overlap": fmean(one.overlaps[-1] for one in recent),
                }
                advance(round(run.done * total), ", ".join(f"{name} {value:.3f}" for name, value in means.items()))
                if report.step % LOG_STEPS == 0 or run.done == 1:
                    for name, value in (means | {"learning rate": report.rate}).items():
                        log.add_scalar(name, value, report.step)
        except KeyboardInterrupt:
            run.save()
            say(f"step {run.step} is saved: repeat the command to go on")
            raise


def finish(
    run: Run, origin: Origin, data: Footage, sources: list[Source], held: list[Source], precision: Precision
) -> None:
    out = run.checkpoint.parent
    say(f"writing {precision} graphs")
    found = package(run.network, out, origin.inherited, precision, data)
    models = dict([origin.parent] if origin.parent else []) | {out: run.network.settings}
    assessment, scored = Assessment(list(models)), held or sources
    sequences = [one for source in scored for one in source.sequences if one.present.sum() > 1]
    assessment.add(counted("scoring, sequence", sequences[:: -(-len(sequences) // (4 * MOST_HELD_VIDEOS)) or 1]))
    seen, scores = "held out" if held else "that training has seen", None
    if assessment.successes:
        measure = f"success in one pass, on {counted_as(len(assessment.successes), 'sequence')} {seen}"
        scores = card.Scores(measure, assessment.means, assessment.successes)
    elif any(source.stills for source in scored):
        means = [_staged_overlap(folder, settings, scored) for folder, settings in models.items()]
        scores = card.Scores(f"overlap in pairs staged from stills {seen}", means, {})
    if calibration := assessment.calibration() if held else None:
        write_manifest(read_manifest(out).model_copy(update={"calibration": calibration}), out)
    text = card.card(run, sources, scores, precision, found, bool(calibration))
    write_whole(out / card.FILE_NAME, text.encode())
    print(scores or "nothing could be scored")
    say(f"wrote {out}, with its {card.FILE_NAME}. {card.CAVEAT}")


def _staged_overlap(folder: Path, settings: Settings, sources: list[Source]) -> float:
    footage = Footage(sources, settings.target_side, 0.5)
    return mean_overlap(Graphs(folder, 1), samples(footage, settings, SCORED_PAIRS)[0])
