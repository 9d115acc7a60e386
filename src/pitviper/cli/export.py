"""`pitviper export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pitviper.cli import options
from pitviper.cli.console import say
from pitviper.cli.extras import extra
from pitviper.cli.options import ProviderOption
from pitviper.datasets.checks import survey
from pitviper.errors import InputError
from pitviper.outputs import output_folder
from pitviper.runtime.graphs import locate
from pitviper.runtime.manifest import Precision, read_manifest
from pitviper.runtime.providers import providers_for

RELEASED = "hift-paper"


def export(
    model: Annotated[str, Argument(help=f"A shipped model's name, a model folder, or {RELEASED} with --checkpoint.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    checkpoint: Annotated[Path | None, Option(help="The HiFT authors' general_model.pth.")] = None,
    precision: Annotated[Precision, Option(case_sensitive=False)] = "float32",
    calibrate: Annotated[
        list[Path] | None, Option(metavar="FOLDER", help="For int8: footage, as `train` takes it. Repeatable.")
    ] = None,
    provider: ProviderOption = "cpu",
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a model folder from a model's weights or the HiFT authors' checkpoint, checked against PyTorch."""
    providers_for(provider)
    if checkpoint and model != RELEASED:
        raise InputError(f"--checkpoint is for {RELEASED} only, not {model}")
    if not checkpoint and model == RELEASED and not Path(model).is_dir():
        raise InputError(f"{RELEASED} has no shipped weights: give the authors' general_model.pth as --checkpoint")
    if (precision == "int8") != bool(calibrate):
        raise InputError("--precision int8 and --calibrate go together: int8 takes its ranges from footage")
    with extra("train", "export"):
        from pitviper.nets import weights
        from pitviper.nets.catalogue import Network
        from pitviper.nets.hift.release import import_release
        from pitviper.training import footage, packaging

    network: Network
    inherited: dict[str, object]
    if checkpoint:
        network, inherited = import_release(checkpoint), {}
    else:
        manifest, network = read_manifest(locate(model)), weights.load_network(locate(model) / weights.FILE_NAME)
        inherited = packaging.heritage(manifest, network.settings, network.settings)
    data = footage.Footage(survey(calibrate), network.settings.target_side) if calibrate else None
    inputs = [checkpoint] if checkpoint else locate(model).iterdir()
    with output_folder(out, packaging.model_files, overwrite=overwrite, inputs=inputs) as draft:
        found = packaging.package(network, draft, inherited, precision, data, provider)
    say(f"wrote {out}; on {provider}, {found}")
