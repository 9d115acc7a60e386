"""A trained network as a model folder: weights to train on from, and int8 graphs to track with."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pitviper.nets import weights
from pitviper.nets.adtrack import ADTrack
from pitviper.nets.export import export_float
from pitviper.runtime.manifest import read_manifest, write_manifest
from pitviper.training.batches import recordings
from pitviper.training.footage import Footage
from pitviper.training.quantise import quantise

CALIBRATION_PAIRS = 128


def package(network: ADTrack, footage: Footage, folder: Path, inherited: Mapping[str, object]) -> None:
    """`inherited` holds the fields of the manifest that a fine-tuned model keeps from its parent."""
    weights.save_network(network, folder / weights.FILE_NAME)
    rng = np.random.default_rng(0)
    single, paired = (recordings(footage, network.settings, CALIBRATION_PAIRS, both, rng) for both in (False, True))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        export_float(weights.load_network(folder / weights.FILE_NAME), scratch)
        write_manifest(read_manifest(scratch).model_copy(update=inherited), scratch)
        quantise(scratch, folder, single, paired)
