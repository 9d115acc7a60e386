"""pitviper as a tracker of the got10k toolkit."""

import os
from collections.abc import Iterable
from pathlib import Path

import got10k.trackers
import numpy as np
from PIL.Image import Image

from pitviper.geometry import Floats
from pitviper.runtime.graphs import DEFAULT
from pitviper.tracking.session import GuideLike, Tracker

__all__ = ["Got10kTracker"]


class Got10kTracker(got10k.trackers.Tracker):  # type: ignore[misc]
    """Give it to any experiment's `run`.

    Args:
        model: A shipped model's name, or a model folder.
        guide: True, or the folder of the guide's weights, as for `pitviper.Tracker`.
        tau: The early exit's threshold, as for `pitviper.Tracker`.
        name: What got10k calls its results. It reuses any that it finds under this name.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT,
        *,
        guide: GuideLike = False,
        tau: float | None = None,
        name: str | None = None,
    ) -> None:
        self._tracker = Tracker(model, guide=guide, tau=tau, rgb=True)
        own = (
            f"pitviper-{Path(model).resolve().name}"
            + ("-guided" if guide else "")
            + ("" if tau is None else f"-tau{tau}")
        )
        super().__init__(name or own, is_deterministic=True)

    def init(self, image: Image, box: Iterable[float]) -> None:
        self._tracker.init(np.asarray(image.convert("RGB")), box)

    def update(self, image: Image) -> Floats:
        return np.array(self._tracker.update(np.asarray(image.convert("RGB"))).box)
