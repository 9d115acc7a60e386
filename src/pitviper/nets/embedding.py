"""From (B, H, W, 3) BGR bytes to (B, N, C) tokens, and to the detail that the head adds to them, cell by cell."""

import torch
from torch import Tensor, nn

from pitviper.geometry import GREY
from pitviper.nets.head import DETAIL_CHANNELS
from pitviper.nets.settings import PATCH
from pitviper.nets.stem import COARSE_CHANNELS, FINE_CHANNELS, Stem


class ConvEmbedding(nn.Module):
    """On the pretrained stem. Its detail has four cells to a token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = Stem()
        self.patches = nn.Conv2d(COARSE_CHANNELS, width, 2, 2)
        self.fine = nn.Conv2d(FINE_CHANNELS, DETAIL_CHANNELS, 2, 2)
        self.coarse = nn.Conv2d(COARSE_CHANNELS, DETAIL_CHANNELS, 1)
        with torch.no_grad():  # the stem's features are all positive: start blind to their common part
            self.fine.weight -= 0.7 * self.fine.weight.mean((2, 3), keepdim=True)
            for conv in (self.patches, self.fine, self.coarse):
                conv.weight -= conv.weight.mean((1, 2, 3), keepdim=True)

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        fine, coarse = self.stem(crop)
        detail = self.fine(fine) + self.coarse(coarse)
        return self.patches(coarse).flatten(2).mT, detail.flatten(2).mT


class PatchEmbedding(nn.Module):
    """A plain ViT's. Its detail has one cell to a token."""

    SPREAD = 58.0
    """The standard deviation of ImageNet's pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, PATCH, PATCH)
        self.detail = nn.Linear(width, DETAIL_CHANNELS)

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.patches(((crop.float() - GREY) / self.SPREAD).permute(0, 3, 1, 2)).flatten(2).mT
        return tokens, self.detail(tokens)
