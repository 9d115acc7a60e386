"""The cameras that a target is seen through: their alignment, the thermal tone, and whether one has frozen."""

from dataclasses import dataclass, field

import numpy as np

from pitviper.errors import InputError
from pitviper.geometry import Floats, Heat, Pixels, Window
from pitviper.homography import Size
from pitviper.media.alignment import Alignment
from pitviper.media.frame import size_of
from pitviper.media.thermal import Tone
from pitviper.tracking.views import Camera, ThermalView, View, VisibleView

FROZEN_FRAMES = 2
STILL_SHARE = 0.1
"""A camera stands still when under this share of its samples change, and several times more of the other's."""


@dataclass
class Rig:
    alignment: Alignment
    size: Size
    """Of the picture that boxes are in: the visible one, unless the track began on thermal alone."""
    thermal_alone: bool
    _tone: tuple[object, Tone] | None = None
    _mapping: tuple[tuple[Size, Size], Floats] | None = None
    _glances: tuple[Window, dict[Camera, Heat]] | None = None
    _still: dict[Camera, int] = field(default_factory=dict)

    @property
    def has_thermal(self) -> bool:
        return self._tone is not None

    def views(self, image: Pixels | None, heat: Heat | None) -> dict[Camera, View]:
        """A frame's pictures, the visible one first. If they are refused, nothing changes."""
        if image is not None and self.thermal_alone:
            raise InputError("this track began on thermal alone, in its pixels: to use both cameras, give both to init")
        leading = heat if self.thermal_alone else image
        size = self.size if leading is None else size_of(leading)
        views: dict[Camera, View] = {} if image is None else {"visible": VisibleView(image)}
        if heat is not None:
            to_thermal, kind = self._to_thermal(size_of(heat), size), (heat.dtype, heat.ndim)
            self._tone = kind, Tone.measure(heat, self._tone[1] if self._tone and self._tone[0] == kind else None)
            views["thermal"] = ThermalView(heat, self._tone[1], to_thermal)
        self.size = size
        return views

    def _to_thermal(self, thermal: Size, visible: Size) -> Floats:
        if self._mapping is None or self._mapping[0] != (thermal, visible):
            matrix = np.eye(3) if self.thermal_alone else self.alignment.between(thermal, visible)
            self._mapping = (thermal, visible), np.linalg.inv(matrix)
        return self._mapping[1]

    def frozen(self, views: dict[Camera, View], window: Window) -> Camera | None:
        """The camera, if any, that repeats its picture of the target's surroundings while the other's moves on.

        Call it once a frame. A thermal camera freezes like this while its shutter recalibrates it.
        """
        last, self._glances = self._glances, None
        if len(views) < 2:
            self._still = {}
            return None
        self._glances = window, {camera: view.glance(window).copy() for camera, view in views.items()}
        if last is None:
            return None
        changes = {camera: _changed(view.glance(last[0]), last[1][camera]) for camera, view in views.items()}
        still = min(changes, key=changes.__getitem__)
        stands = changes[still] < min(STILL_SHARE, max(changes.values()) / 4)
        self._still = {still: self._still.get(still, 0) + 1} if stands else {}
        return still if self._still.get(still, 0) >= FROZEN_FRAMES else None


def _changed(now: Heat, before: Heat) -> float:
    """The share of samples that differ, in bytes by more than a video codec's rounding."""
    if now.shape != before.shape or not now.size:
        return 1.0
    return float((np.abs(now.astype(np.float32) - before) > (now.dtype == np.uint8)).mean())
