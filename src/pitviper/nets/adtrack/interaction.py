"""Holistic-token-guided interaction (ADTrack's HTGI): each stream is told, in a few tokens, what the other's target is.

B is the batch, N counts tokens, C is their width and K counts routers. Two streams lie along the
batch: the visible one's B samples, then the thermal one's.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitviper.nets.adtrack.blocks import Block
from pitviper.nets.adtrack.settings import Direction


class Interaction(nn.Module):
    """K routers, each an MLP from C through C / K to 1, which both directions share.

    At C = 192 and K = 4 that is 37,252 parameters, the paper's 37.3 K.
    """

    def __init__(self, width: int, routers: int, direction: Direction) -> None:
        super().__init__()
        self.direction = direction
        inner = max(1, width // routers)
        self.hidden = nn.Linear(width, routers * inner)  # the routers' first layers, side by side
        self.vote = nn.Parameter(torch.randn(routers, inner) * inner**-0.5)
        self.vote_bias = nn.Parameter(torch.zeros(routers))

    def holistic(self, tokens: Tensor) -> Tensor:
        """(B, K, C) h_k = sum_i f_k(x_i) x_i of (B, N, C) tokens. Each router's weights add up to 1."""
        hidden = F.relu(self.hidden(F.layer_norm(tokens, tokens.shape[2:]))).view(len(tokens), -1, *self.vote.shape)
        weights = ((hidden * self.vote).sum(3) + self.vote_bias).mT.softmax(2)
        return weights @ tokens

    def forward(self, block: Block, tokens: Tensor, template_count: int) -> Tensor:
        """Pass two streams through the backbone's own block, each led by the other's holistic tokens."""
        from_visible, from_thermal = self.holistic(tokens[:, :template_count]).chunk(2)
        if self.direction == "both":
            return _led(block, torch.cat([from_thermal, from_visible]), tokens)
        visible, thermal = tokens.chunk(2)
        if self.direction == "thermal-to-visible":
            return torch.cat([_led(block, from_thermal, visible), block(thermal)])
        return torch.cat([block(visible), _led(block, from_visible, thermal)])


def _led(block: Block, holistic: Tensor, tokens: Tensor) -> Tensor:
    passed: Tensor = block(torch.cat([holistic, tokens], 1))
    return passed[:, holistic.shape[1] :]
