"""HiFT's three similarity maps, M3, M4 and M5: how each level of the search resembles the template's.

B is the batch, S the side of the score map and C the transformer's width. A map is (B, S * S, C)
tokens, row by row. Boxes are (B, 4) centre x, centre y, width and height, in pixels of their crop.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitviper.nets import parts
from pitviper.nets.hift.backbones import Levels
from pitviper.nets.hift.settings import HiFTSettings
from pitviper.nets.stem import FEATURE_CHANNELS, MATCH_CHANNELS

Template = dict[str, Tensor]
"""All that the network keeps of a template, by name."""
LEVELS = "level3", "level4", "level5"


class Similarity(NamedTuple):
    maps: list[Tensor]
    matches: list[Tensor]
    """For the part loss: each level's (B, parts, S * S) cosines. None from a depthwise correlation."""


def correlate(search: Tensor, template: Tensor) -> Tensor:
    """Slide each channel of each (B, C, n, n) template over the same channel of its (B, C, N, N) search."""
    kernels, side = template.flatten(0, 1)[:, None], search.shape[-1] - template.shape[-1] + 1
    return F.conv2d(search.flatten(0, 1)[None], kernels, groups=len(kernels)).view(*search.shape[:2], side, side)


class Depthwise(nn.Module):
    """The paper's: a depthwise correlation, then a convolution of stride 2."""

    def __init__(self, settings: HiFTSettings, channels: tuple[int, ...]) -> None:
        super().__init__()
        width = settings.width
        self.convs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True))
            for count in channels
        )

    def remember(self, levels: Levels, box: Tensor) -> Template:
        return dict(zip(LEVELS, levels, strict=True))

    def forward(self, levels: Levels, template: Template) -> Similarity:
        triples = zip(self.convs, levels, LEVELS, strict=True)
        return Similarity([conv(correlate(level, template[name])).flatten(2).mT for conv, level, name in triples], [])


class Parts(nn.Module):
    """Part matching (see `nets.parts`), which learns from far fewer pairs than a depthwise correlation does."""

    def __init__(self, settings: HiFTSettings) -> None:
        super().__init__()
        self.settings, self.kept = settings, slice(settings.border, (1 - settings.border) or None)
        self.mixes = nn.ModuleList(nn.Linear(2 * parts.SIDE**2 + FEATURE_CHANNELS, settings.width) for _ in LEVELS)
        self.shape = nn.Linear(2, settings.width, bias=False)

    def as_parts_see(self, box: Tensor) -> Tensor:
        """The stem's first cell lies on the crop's edge, and `nets.parts` puts it half a cell further in."""
        return torch.cat([box[:, :2] + self.settings.stride / 2, box[:, 2:]], 1)

    def remember(self, levels: Levels, box: Tensor) -> Template:
        settings = self.settings
        sampler, rows, columns = parts.lay_out(
            self.as_parts_see(box), levels[0].shape[-1], settings.search_size // settings.stride, settings.stride
        )
        looks = [parts.unit(sampler @ level[:, :MATCH_CHANNELS].flatten(2).mT) for level in levels]
        shape = self.shape((box[:, None, 2:] / settings.target_side).log())
        layout = {"rows": rows[:, :, self.kept], "columns": columns[..., self.kept], "shape": shape, "size": box[:, 2:]}
        return dict(zip(LEVELS, looks, strict=True)) | layout

    def forward(self, levels: Levels, template: Template) -> Similarity:
        """The levels go through as one batch: maps this small cost by the operator, not by the cell."""
        cells, count = torch.cat([level.permute(0, 2, 3, 1) for level in levels]), len(LEVELS)
        looks = torch.cat([template[name] for name in LEVELS])
        cosines = looks @ parts.unit(cells[..., :MATCH_CHANNELS].flatten(1, 2)).mT
        own = cosines.view(len(cells), -1, *cells.shape[1:3])[:, :, self.kept, self.kept].flatten(2)
        layout = {name: torch.cat([template[name]] * count) for name in ("rows", "columns")}
        both = torch.cat([own, self._centred(cosines, layout)], 1)
        features = cells[:, self.kept, self.kept, MATCH_CHANNELS:].flatten(1, 2)
        inputs = torch.cat([2 * both.mT, features], 2).chunk(count)
        maps = [mix(one) + template["shape"] for mix, one in zip(self.mixes, inputs, strict=True)]
        return Similarity(maps, list(cosines.chunk(count)))

    def _centred(self, cosines: Tensor, template: Template) -> Tensor:
        """A narrow crop takes a corner of the template's matrices, which are the same all along their diagonals."""
        across = math.isqrt(cosines.shape[-1])
        cells = across + 1 - 2 * self.settings.border
        return parts.centred(cosines, template["rows"][..., :cells, :across], template["columns"][..., :across, :cells])

    def likeness(self, cosines: Tensor, template: Template) -> Tensor:
        """(B, S, S), from 0 to 1: how well the inner parts match, for a target centred on each cell."""
        centred = self._centred(cosines, template)
        cells = math.isqrt(centred.shape[-1])
        return centred.view(-1, parts.SIDE, parts.SIDE, cells, cells)[:, 1:-1, 1:-1].mean((1, 2)).clamp(min=0)
