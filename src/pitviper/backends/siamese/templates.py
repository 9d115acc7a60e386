"""What a target is known by: for each camera a fixed template, and one that is updated while tracking."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pitviper.backends.siamese.config import Config
from pitviper.geometry import Box, Pixels, Region
from pitviper.media.scene import Modality, View
from pitviper.runtime.graphs import Graphs, Tensors, template_feed


class _Template(NamedTuple):
    crop: Pixels
    tensors: Tensors
    box: Box
    """The target, in pixels of the crop."""


class TemplateBank:
    def __init__(self, graphs: Graphs, config: Config) -> None:
        self._graphs, self._config = graphs, config
        self._fixed: dict[Modality, _Template] = {}
        self._updated: dict[Modality, _Template] = {}
        self._earlier: defaultdict[Modality, deque[_Template]] = defaultdict(
            lambda: deque(maxlen=config.kept_templates)
        )
        self._feeds: dict[tuple[Modality, ...], Tensors] = {}

    def known(self, modalities: Iterable[Modality]) -> list[Modality]:
        """Those that have a template."""
        return [modality for modality in modalities if modality in self._fixed]

    @property
    def crops(self) -> tuple[Pixels, ...]:
        kept = (self._fixed, self._updated)[: self._graphs.manifest.templates]
        return tuple(templates[modality].crop for modality in self._fixed for templates in kept)

    def update(self, views: Mapping[Modality, View], region: Region, box: Box) -> None:
        """Take the cameras' updated templates. A camera's first template is also its fixed one.

        A camera that shows nothing of the target is passed over, unless the target would then have no template.
        """
        wanted = [modality for modality in views if modality not in self._fixed or self._graphs.manifest.templates == 2]
        covering = [modality for modality in wanted if views[modality].covers(box)]
        crops = {modality: views[modality].crop(region) for modality in (covering if self._fixed else wanted)}
        showing = [modality for modality in covering if self._has_contrast(crops[modality])]
        for modality in showing if showing or self._fixed else wanted:
            crop, inner = crops[modality], region.to_crop(box)
            crop.setflags(write=False)  # `Tracker.templates` gives it out
            self._updated[modality] = _Template(crop, self._graphs.embed(crop, inner), inner)
            self._fixed.setdefault(modality, self._updated[modality])
            self._earlier[modality].append(self._updated[modality])
            self._feeds.clear()

    def roll_back(self) -> None:
        """Go back to the oldest updated templates that are kept."""
        for modality, earlier in self._earlier.items():
            while len(earlier) > 1:
                earlier.pop()
            self._updated[modality] = earlier[0]
        self._feeds.clear()

    def _has_contrast(self, crop: Pixels) -> bool:
        """Away from its edges, where there may be padding."""
        margin = len(crop) // 6
        inner = crop[margin:-margin, margin:-margin]
        return any(inner[..., plane].std() > self._config.least_contrast for plane in range(3))

    def target_pixels(self, modality: Modality) -> Pixels:
        """(1, N, 3) pixels from well inside the target, in both of a camera's templates."""
        parts = []
        for crop, _, (x, y, w, h) in (self._fixed[modality], self._updated[modality]):
            rows = slice(max(0, int(y + 0.15 * h)), int(y + 0.85 * h) + 1)
            columns = slice(max(0, int(x + 0.15 * w)), int(x + 0.85 * w) + 1)
            parts.append(crop[rows, columns].reshape(1, -1, 3))
        return np.hstack(parts)

    def feed(self, modalities: Iterable[Modality]) -> Tensors:
        """The templates' tensors, by the names that the stages take."""
        chosen = tuple(modalities)
        if chosen not in self._feeds:
            fixed = [self._fixed[modality].tensors for modality in chosen]
            updated = [self._updated[modality].tensors for modality in chosen]
            self._feeds[chosen] = template_feed(fixed, updated)
        return self._feeds[chosen]
