"""Late fusion: two streams' search features become one map, weighed by how well each sees the target."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Fusion(nn.Module):
    """Starts as a mean that favours the stream with the higher peak, so it works before it is trained."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.trust = nn.Conv2d(channels, 2, 1)  # a stream's weight at each cell, and over its whole map
        self.by_peak = nn.Parameter(torch.tensor(0.7))
        self.lead = nn.Parameter(torch.tensor(0.3))  # of the visible stream, in whose pixels boxes are
        self.compare = nn.Conv2d(2 * channels, channels, 1)
        self.mend = nn.Conv2d(channels, channels, 3, 1, 1)
        with torch.no_grad():
            for parameter in (*self.trust.parameters(), *self.mend.parameters()):
                parameter.mul_(0.02)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """(B, C, S, S) from (2 B, C, S, S) features, and each stream's own (2 B, 1, S, S) scores."""
        local, overall = self.trust(features).chunk(2, 1)
        claims = local + overall.mean((2, 3), keepdim=True) + self.by_peak * logits.amax((2, 3), keepdim=True)
        visible_claim, thermal_claim = claims.chunk(2)
        share = (visible_claim - thermal_claim + self.lead).sigmoid()
        visible, thermal = features.chunk(2)
        visible, thermal = share * visible, (1 - share) * thermal
        return torch.add(visible + thermal, self.mend(F.relu(self.compare(torch.cat([visible, thermal], 1)))))
