"""A trained network as a model folder: weights to train on from, and graphs to track with."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from pitviper.errors import InputError, warn
from pitviper.nets import weights
from pitviper.nets.catalogue import Network, Settings
from pitviper.nets.export import export_float
from pitviper.outputs import draft_folder
from pitviper.runtime.graphs import Graphs
from pitviper.runtime.manifest import FILE_NAME, Manifest, Precision, checksum, read_manifest, write_manifest
from pitviper.training.agreement import Agreement, agreement, flown
from pitviper.training.batches import samples
from pitviper.training.footage import Footage
from pitviper.training.quantise import quantise

CALIBRATION_PAIRS, CHECKED_PAIRS = 128, 16
GRAPH_NAMES = "template|(paired-)?narrow|(stage|paired)[0-9]+"


def heritage(parent: Manifest, before: Settings, after: Settings) -> dict[str, object]:
    """The constants that a model keeps from the one that it started from, as far as they still apply."""

    def same(*names: str) -> bool:
        return all(getattr(before, name, None) == getattr(after, name, None) for name in names)

    if not same("family", "tracking"):
        return {}
    kept = ["tuning", "calibration", "penalty", "padding"] + ["exit"] * (same("tau", "exit_rule") and after.stages > 1)
    return {field: getattr(parent, field) for field in kept}


def model_files(folder: Path) -> list[Path]:
    """Those of a model that is in `folder`."""
    graphs = [path for path in folder.glob("*.onnx") if re.fullmatch(GRAPH_NAMES, path.stem)]
    return [path for path in (folder / FILE_NAME, folder / weights.FILE_NAME, *graphs) if path.is_file()]


def package(
    network: Network,
    folder: Path,
    inherited: Mapping[str, object],
    precision: Precision = "float32",
    footage: Footage | None = None,
    provider: str = "cpu",
) -> Agreement:
    """Graphs are checked against PyTorch as `provider` runs them. int8 takes its ranges from `footage`.

    A model in `folder` is replaced once the new one is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with draft_folder(folder, model_files(folder)) as made:
        weights.save_network(network, made / weights.FILE_NAME)
        stored, settings = weights.load_network(made / weights.FILE_NAME), network.settings
        pairs = samples(footage, settings, CALIBRATION_PAIRS + CHECKED_PAIRS) if footage else flown(settings)
        export_float(stored, made, inherited)
        manifest = read_manifest(made)
        if precision == "int8":
            quantise(made, [some[:CALIBRATION_PAIRS] for some in pairs])
        if precision == "float16":
            for name in manifest.graphs:
                _halve(made / name)
        checksums = {name: checksum(made / name) for name in manifest.graphs}
        write_manifest(manifest.model_copy(update={"precision": precision, "checksums": checksums}), made)
        found = agreement(stored, Graphs(made, 1, provider), [one for some in pairs for one in some[-CHECKED_PAIRS:]])
        if not found.holds(precision) and precision == "int8":  # it always loses something: the user must judge
            warn(f"in int8, {found}: compare the model with one of --precision float32")
        elif not found.holds(precision):
            raise InputError(f"in {precision}, {found}: too far, so no model is written; try another --precision")
    return found


def _halve(path: Path) -> None:
    """Inputs and outputs keep their types, so a graph is driven alike in every precision."""
    with warnings.catch_warnings(action="ignore"):  # of each weight that is too small for float16
        halved = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    halved.topological_sort(is_deterministic=True)
    onnx.save(halved.model, path)
