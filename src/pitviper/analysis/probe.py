"""A tracker whose network runs in PyTorch, so that any layer can be read, or left out."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pitviper.geometry import Box, Floats, Pixels
from pitviper.nets.adtrack.head import Template
from pitviper.nets.adtrack.network import ADTrack
from pitviper.runtime.graphs import Exit, Graphs, Tensors, template_inputs
from pitviper.runtime.manifest import ROLES


class Probe(Graphs):
    """Stands in for a model's graphs. It always runs to the last layer.

    Args:
        model: A name or folder, for its manifest.
        network: Its float32 network.
        removed: The layer to pass over, counted from 1. Without one, `seen` gets every layer's map.
    """

    def __init__(self, model: str, network: ADTrack, removed: int | None = None) -> None:
        super().__init__(model, threads=1)
        self.manifest = self.manifest.model_copy(update={"narrow": None})  # layers are compared on the whole window
        self._network, self._removed = network.eval(), removed
        self.seen: list[tuple[Pixels, list[Floats]]] = []
        """For each search: the first camera's crop, and the head's score map after each layer."""

    @torch.no_grad()
    def embed(self, crop: Pixels, box: Box) -> Tensors:
        template = self._network.embed_template(*map(torch.tensor, template_inputs(crop, box).values()))
        return {f"template_{field}": value.numpy() for field, value in template._asdict().items()}

    def exits(self, crops: Pixels, templates: Tensors) -> Iterator[Exit]:
        yield self._last_exit(crops, templates)

    @torch.no_grad()
    def _last_exit(self, crops: Pixels, templates: Tensors) -> Exit:
        network, paired, depth = self._network, len(crops) == 2, len(self._network.blocks)
        known = [
            Template(*(torch.from_numpy(templates[f"{role}_{field}"]) for field in Template._fields))
            for role in ROLES[: network.settings.templates]
        ]
        tokens, detail = network.embed_search(torch.tensor(crops), known, paired)
        maps: list[Tensor] = []
        for number in range(1, depth + 1):
            if number != self._removed:
                tokens = network.layer(tokens, number, paired)
            if self._removed is None or number == depth:
                logits, boxes, _ = network.head(tokens, detail, known, paired)
                maps.append(logits[0].sigmoid())
        if self._removed is None:
            self.seen.append((crops[0], [one.numpy() for one in maps]))
        return Exit(maps[-1].numpy(), boxes[0].numpy(), depth)
