"""A trained network as a model folder: weights to train on from, and graphs to track with."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pitviper.nets import weights
from pitviper.nets.catalogue import Network, Settings
from pitviper.nets.export import export_float
from pitviper.runtime.manifest import Manifest
from pitviper.training.batches import recordings
from pitviper.training.footage import Footage
from pitviper.training.quantise import quantise

CALIBRATION_PAIRS = 128


def heritage(parent: Manifest, before: Settings, after: Settings) -> dict[str, object]:
    """The constants that a model keeps from the one that it started from, as far as they still apply."""

    def same(*names: str) -> bool:
        return all(getattr(before, name, None) == getattr(after, name, None) for name in names)

    if not same("family", "tracking"):
        return {}
    kept = ["tuning", "calibration", "penalty", "padding"] + ["exit"] * same("tau", "exit_rule")
    return {field: getattr(parent, field) for field in kept}


def package(network: Network, footage: Footage | None, folder: Path, inherited: Mapping[str, object]) -> None:
    """The graphs are int8, calibrated on `footage`; without any, float32."""
    folder.mkdir(parents=True, exist_ok=True)
    weights.save_network(network, folder / weights.FILE_NAME)
    stored, settings = weights.load_network(folder / weights.FILE_NAME), network.settings
    if footage is None:
        export_float(stored, folder, inherited)
        return
    rng = np.random.default_rng(0)
    pairs = [recordings(footage, settings, CALIBRATION_PAIRS, both, rng) for both in (False, True)[: settings.cameras]]
    with tempfile.TemporaryDirectory() as scratch:
        export_float(stored, Path(scratch), inherited)
        quantise(Path(scratch), folder, pairs)
