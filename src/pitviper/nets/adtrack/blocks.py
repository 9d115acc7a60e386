"""A pre-norm ViT block (Dosovitskiy et al., ICLR 2021), over (B, N, C) tokens."""

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        with torch.no_grad():  # keys start equal to queries, so that like attends to like at once
            nn.init.normal_(self.qkv.weight, std=0.8 * width**-0.5)
            self.qkv.weight[width : 2 * width] = self.qkv.weight[:width]
            self.qkv.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        batch, count, width = x.shape
        query, key, value = self.qkv(x).view(batch, count, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * (width // self.heads) ** -0.5).softmax(-1)
        mixed: Tensor = self.proj((weights @ value).transpose(1, 2).reshape(batch, count, width))
        return mixed


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, activation: nn.Module) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), activation, nn.Linear(hidden, width))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.add(x, self.attn(self.norm1(x)))
        return torch.add(x, self.mlp(self.norm2(x)))
