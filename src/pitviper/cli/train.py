"""`pitviper train`."""

from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Option

from pitviper.cli import options
from pitviper.cli.console import progress, say
from pitviper.cli.extras import extra
from pitviper.cli.outputs import check_outputs
from pitviper.errors import InputError
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import FILE_NAME


def train(
    folders: options.FoldersArgument,
    out: Annotated[Path, Option(help="The model folder to write. A run that stopped there resumes.")],
    start: options.StartOption = None,
    network: Annotated[
        str | None,
        Option(help="adtrack, hift, adtrack-paper or hift-paper.", show_default="that of --from, or else adtrack"),
    ] = None,
    changes: options.ChangesOption = None,
    steps: options.StepsOption = 2000,
    batch: options.BatchOption = 16,
    learning_rate: options.RateOption = 5e-4,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "cpu",
    threads: options.TorchThreadsOption = None,
    workers: options.WorkersOption = 0,
) -> None:
    """Train a model, and write a folder that `track --model` takes."""
    with extra("train", "training"):
        from pitviper.cli.settings import find_origin
        from pitviper.training import checkpoints, devices, footage, loop, packaging

    checkpoint, parent = out / checkpoints.FILE_NAME, None if start is None else locate(start).resolve()
    if not checkpoint.exists() and (out / FILE_NAME).exists():
        raise InputError(f"{out} already holds a model: choose another --out")
    if parent == out.resolve():
        raise InputError(f"--out would overwrite the model given to --from, {start}")
    origin = find_origin(start, network, changes or [])
    data = footage.Footage(folders)
    plan = checkpoints.Plan.of(steps, batch, learning_rate, seed, start, folders)

    with devices.claim(device, threads) as chosen:
        run = loop.Run(origin.settings, origin.network, plan, checkpoint, chosen)
        if run.rank == 0:
            out.mkdir(parents=True, exist_ok=True)
            check_outputs([checkpoint], [])
        recent: deque[loop.Report] = deque(maxlen=100)
        with progress("step", steps, quiet=run.rank > 0) as advance:
            for report in run.train(data, workers):
                recent.append(report)
                loss, overlap = fmean(one.loss for one in recent), fmean(one.overlaps[-1] for one in recent)
                advance(report.step, f"loss {loss:.3f}, overlap {overlap:.3f}")
    if run.rank == 0:
        packaging.package(run.network, data, out, origin.inherited)
        say(f"wrote {out}")
