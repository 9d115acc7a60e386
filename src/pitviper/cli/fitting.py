"""The part of `pitviper train` that needs PyTorch: claiming the folder, the steps, and the model with its card."""

import math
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
from pitviper.nets.weights import Settings
from pitviper.outputs import check_distinct, check_replaceable, claim_folder, write_whole
from pitviper.runtime.graphs import Graphs
from pitviper.runtime.manifest import Precision, read_manifest, write_manifest
from pitviper.training import checkpoints
from pitviper.training.agreement import mean_iou
from pitviper.training.assessment import CARD_FILE, CAVEAT, Assessment, Scores, model_card
from pitviper.training.batches import SHEET_FILE, fixed_samples, is_sheet
from pitviper.training.footage import Footage
from pitviper.training.loop import Report, Run
from pitviper.training.origin import Origin
from pitviper.training.packaging import model_files, package

LOGS, LOG_STEPS = "tensorboard", 10
SCORED_PAIRS = 300


@contextmanager
def claim_run(out: Path, models: list[Path], origin: Origin, overwrite: bool) -> Iterator[None]:
    """Hold `out` for a run that writes these model folders. One with a checkpoint is left for `Run` to judge."""
    if distributed.is_torchelastic_launched() and int(os.environ["RANK"]) > 0:  # only the first process writes
        yield
        return
    inputs = model_files(origin.parent[0]) if origin.parent else []
    if origin.backbone:
        inputs.append(origin.backbone)
    with claim_folder(out):
        for folder in models:
            checkpoint, pairs = folder / checkpoints.FILE_NAME, folder / SHEET_FILE
            check_distinct([checkpoint, *model_files(folder)], inputs)
            if checkpoint.exists():
                continue
            if model_files(folder) and not overwrite:
                raise InputError(
                    f"{folder} already holds a model: choose another --out, or replace it with --overwrite"
                )
            check_replaceable([folder / CARD_FILE, *([] if is_sheet(pairs) else [pairs])], overwrite)
        yield


def fit(run: Run, data: Footage, workers: int) -> None:
    plan, reports, recent = run.plan, run.train(data, workers), deque[Report](maxlen=100)
    if run.group.rank > 0:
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
                    "overlap": fmean(one.ious[-1] for one in recent),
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
    stride = max(1, math.ceil(len(sequences) / (4 * MOST_HELD_VIDEOS)))
    assessment.add(counted("scoring, sequence", sequences[::stride]))
    seen, scores = "held out" if held else "that training has seen", None
    if assessment.successes:
        measure = f"success in one pass, on {counted_as(len(assessment.successes), 'sequence')} {seen}"
        scores = Scores(measure, assessment.means, assessment.successes)
    elif any(source.stills for source in scored):
        means = [_staged_iou(folder, settings, scored) for folder, settings in models.items()]
        scores = Scores(f"IoU in pairs staged from stills {seen}", means, {})
    if calibration := assessment.calibration() if held else None:
        write_manifest(read_manifest(out).model_copy(update={"calibration": calibration}), out)
    text = model_card(run, sources, scores, precision, found, bool(calibration))
    write_whole(out / CARD_FILE, text.encode())
    print(scores or "nothing could be scored")
    say(f"wrote {out}, with its {CARD_FILE}. {CAVEAT}")


def _staged_iou(folder: Path, settings: Settings, sources: list[Source]) -> float:
    footage = Footage(sources, settings.target_side, 0.5)
    return mean_iou(Graphs(folder, 1), fixed_samples(footage, settings, SCORED_PAIRS)[0])
