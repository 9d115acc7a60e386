"""Pairs as tensors: one batch for each step, the same whenever that step is run."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset

from pitviper.errors import InputError
from pitviper.geometry import centre_and_size
from pitviper.nets.catalogue import Settings
from pitviper.training.cameras import Cameras, Recording, record
from pitviper.training.footage import Footage
from pitviper.training.staging import Stager

THERMAL_ALONE = 0.15
"""The share of one-camera pairs that are thermal."""


class Batch(NamedTuple):
    """`cameras.Recording`, stacked as the network and the loss take it."""

    templates: Tensor
    template_boxes: Tensor
    search: Tensor
    box: Tensor
    present: Tensor
    matchable: Tensor


def recordings(
    footage: Footage, settings: Settings, count: int, paired: bool, rng: np.random.Generator
) -> list[Recording]:
    stager = Stager(footage, settings.template_size, settings.search_size, rng)
    kinds: list[Cameras] = [
        "both" if paired else "thermal" if rng.random() < THERMAL_ALONE else "visible" for _ in range(count)
    ]
    return [record(stager.pair(thermal=cameras != "visible"), cameras, rng) for cameras in kinds]


class Batches(Dataset[Batch | InputError]):
    """If the network takes two cameras, odd steps have both and half as many pairs, so that all cost the same."""

    def __init__(self, footage: Footage, settings: Settings, size: int, seed: tuple[int, ...]) -> None:
        self.footage, self.settings, self.size, self.seed = footage, settings, size, seed

    def __getitem__(self, step: int) -> Batch | InputError:
        """Bad footage is returned, not raised: a loader would wrap a worker's error in its traceback."""
        rng, paired = np.random.default_rng([*self.seed, step]), step % self.settings.cameras == 1
        try:
            taken = recordings(self.footage, self.settings, (self.size + 1) // 2 if paired else self.size, paired, rng)
        except InputError as error:
            return error
        return Batch(
            torch.from_numpy(np.stack([np.stack(one.templates) for one in taken], 2)),
            _floats([[centre_and_size(box) for box in one.template_boxes] for one in taken]).transpose(0, 1),
            torch.from_numpy(np.stack([one.search for one in taken], 1)),
            _floats([centre_and_size(one.box) for one in taken]),
            _floats([one.present for one in taken]),
            _floats([one.matchable for one in taken]).T,
        )


def _floats(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))
