"""`pitviper export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pitviper.cli.console import say
from pitviper.cli.extras import extra
from pitviper.errors import InputError
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import FILE_NAME, read_manifest

RELEASED = "hift-paper"


class Precision(StrEnum):
    FLOAT32 = "float32"
    INT8 = "int8"


def export(
    model: Annotated[str, Argument(help=f"A shipped model's name, a model folder, or {RELEASED} with --checkpoint.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    checkpoint: Annotated[Path | None, Option(help="The HiFT authors' general_model.pth.")] = None,
    precision: Annotated[Precision, Option(case_sensitive=False)] = Precision.FLOAT32,
    calibrate: Annotated[
        list[Path] | None, Option(metavar="FOLDER", help="For int8: footage, as `train` takes it. Repeatable.")
    ] = None,
) -> None:
    """Write a model folder from a model's weights, or from the HiFT authors' checkpoint."""
    if checkpoint and model != RELEASED:
        raise InputError(f"--checkpoint is for {RELEASED} only, not {model}")
    if not checkpoint and model == RELEASED and not Path(model).is_dir():
        raise InputError(f"{RELEASED} has no shipped weights: give the authors' general_model.pth as --checkpoint")
    if (precision == Precision.INT8) != bool(calibrate):
        raise InputError("--precision int8 and --calibrate go together: int8 takes its ranges from footage")
    if (out / FILE_NAME).exists():
        raise InputError(f"{out} already holds a model: choose another --out")
    with extra("train", "export"):
        from pitviper.nets import weights
        from pitviper.nets.hift.release import import_release
        from pitviper.training import footage, packaging

    data = footage.Footage(calibrate) if calibrate else None
    if checkpoint:
        packaging.package(import_release(checkpoint), data, out, {})
    else:
        manifest, network = read_manifest(locate(model)), weights.load_network(locate(model) / weights.FILE_NAME)
        packaging.package(network, data, out, packaging.heritage(manifest, network.settings, network.settings))
    say(f"wrote {out}")
