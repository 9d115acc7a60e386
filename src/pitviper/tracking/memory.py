"""What a target is known by: for each camera a fixed template, and one that is updated while tracking."""

from collections.abc import Iterable
from typing import NamedTuple

from pitviper.geometry import Box, Pixels, Window
from pitviper.runtime.graphs import Graphs, Tensors, template_feed
from pitviper.tracking.views import Camera, View


class _Template(NamedTuple):
    crop: Pixels
    tensors: Tensors


class Memory:
    def __init__(self, graphs: Graphs) -> None:
        self._graphs = graphs
        self._fixed: dict[Camera, _Template] = {}
        self._updated: dict[Camera, _Template] = {}
        self._feeds: dict[tuple[Camera, ...], Tensors] = {}

    def __contains__(self, camera: Camera) -> bool:
        return camera in self._fixed

    @property
    def crops(self) -> tuple[Pixels, ...]:
        kept = (self._fixed, self._updated)[: self._graphs.manifest.templates]
        return tuple(templates[camera].crop for camera in self._fixed for templates in kept)

    def remember(self, camera: Camera, view: View, window: Window, box: Box) -> None:
        """Take a camera's updated template. Its first one is also its fixed one."""
        if camera not in self or self._graphs.manifest.templates == 2:
            crop = view.crop(window)
            self._updated[camera] = _Template(crop, self._graphs.embed(crop, window.to_crop(box)))
            self._fixed.setdefault(camera, self._updated[camera])
            self._feeds.clear()

    def feed(self, cameras: Iterable[Camera]) -> Tensors:
        chosen = tuple(cameras)
        if chosen not in self._feeds:
            fixed, updated = ([kept[camera].tensors for camera in chosen] for kept in (self._fixed, self._updated))
            self._feeds[chosen] = template_feed(fixed, updated)
        return self._feeds[chosen]
