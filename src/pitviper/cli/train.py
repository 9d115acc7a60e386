"""`pitviper train`."""

from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Argument, Option

from pitviper.cli.console import progress, say
from pitviper.cli.extras import train_extra
from pitviper.cli.outputs import check_outputs
from pitviper.errors import InputError
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import FILE_NAME, read_manifest


def train(
    folders: Annotated[list[Path], Argument(help="Labelled videos or stills; each layout is recognised.")],
    out: Annotated[Path, Option(help="The model folder to write. A run that stopped there resumes.")],
    start: Annotated[str | None, Option("--from", help="A model to start from: a name or a folder.")] = None,
    network: Annotated[
        str | None, Option(help="Without --from: adtrack, or adtrack-paper.", show_default="adtrack")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting of the network. Repeatable.")
    ] = None,
    steps: Annotated[int, Option(min=1, help="Steps in all.")] = 2000,
    batch: Annotated[int, Option(min=1, max=4096, help="Pairs a step, in each process.")] = 16,
    learning_rate: Annotated[float, Option(min=0, max=1, help="The peak learning rate.")] = 5e-4,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
    threads: Annotated[int | None, Option(min=1, max=256, help="PyTorch's threads.")] = None,
    workers: Annotated[int, Option(min=0, max=256, help="Extra processes that stage pairs.")] = 0,
) -> None:
    """Train a model, and write a folder that `track --model` takes."""
    with train_extra("training"):
        from pitviper.cli.settings import changed_settings
        from pitviper.nets import adtrack, export, weights
        from pitviper.nets.settings import NETWORKS
        from pitviper.training import checkpoints, devices, footage, loop, packaging

    if start and network:
        raise InputError("give --from or --network, not both: a model to start from has its own network")
    if network and network not in NETWORKS:
        raise InputError(f"--network must be one of {', '.join(NETWORKS)}, not {network}")
    checkpoint, parent = out / checkpoints.FILE_NAME, None if start is None else locate(start).resolve()
    if not checkpoint.exists() and (out / FILE_NAME).exists():
        raise InputError(f"{out} already holds a model: choose another --out")
    if parent == out.resolve():
        raise InputError(f"--out would overwrite the model given to --from, {start}")
    manifest = read_manifest(parent) if parent else None
    trained = weights.load_network(parent / weights.FILE_NAME) if parent else None
    settings = changed_settings(trained.settings if trained else NETWORKS[network or "adtrack"], changes or [])
    inherited: dict[str, object] = {"tuning": manifest.tuning} if manifest else {}
    if manifest and trained and export.exit_rule(trained.settings) == export.exit_rule(settings):
        inherited["exit"] = manifest.exit
    data = footage.Footage(folders)
    names = tuple(folder.resolve().name for folder in folders)
    plan = checkpoints.Plan(steps, batch, learning_rate, seed, parent.name if parent else None, names)

    def begin() -> adtrack.ADTrack:
        return weights.reshaped(trained, settings) if trained else weights.fresh_network(settings)

    with devices.claim(device, threads) as chosen:
        run = loop.Run(begin, plan, checkpoint, chosen)
        if run.network.settings != settings:
            raise InputError(
                f"{checkpoint} is of a run with another --network or --set: repeat those, or choose another --out"
            )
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
        packaging.package(run.network, data, out, inherited)
        say(f"wrote {out}")
