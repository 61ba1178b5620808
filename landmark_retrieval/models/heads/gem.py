"""Generalised-mean pooling (Radenović, Tolias and Chum, 2018), and its two extremes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config.checks import require
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.head import Head

_LEAST = 1e-6


class GeMHead(Head):
    """The generalised mean of each channel's positive part.

    Args:
        pooling: gem learns its exponent. max (MAC) and mean (SPoC) are the exponents ∞ and 1.
        normalise: What is scaled to unit length on the way: each of the `local` features, or the `pooled` vector.
        projection: The length of the output of a last, linear layer; 0 for none.
        join_by_exponent: Join resolutions by the same generalised mean, where otherwise they are summed.
    """

    def __init__(
        self,
        channels: int,
        pooling: str = "gem",
        normalise: str | None = None,
        projection: int = 0,
        join_by_exponent: bool = False,
    ) -> None:
        super().__init__()
        require(pooling in ("gem", "max", "mean"), f"The gem head's pooling is gem, max or mean, not {pooling!r}.")
        require(normalise in (None, "local", "pooled"), f"The gem head normalises local or pooled, not {normalise!r}.")
        require(isinstance(projection, int) and projection >= 0, f"A projection cannot have {projection!r} values.")
        is_plain = pooling == "gem" and not projection
        require(is_plain or not join_by_exponent, "join_by_exponent needs gem pooling, and no projection.")
        self.dim, self.pooling, self.normalise = projection or channels, pooling, normalise
        self.join_by_exponent = join_by_exponent
        if pooling == "gem":
            self.exponent = nn.Parameter(torch.tensor(3.0))
        self.projection = nn.Linear(channels, projection) if projection else None

    def forward(self, features: Features) -> Tensor:
        local = (F.normalize(features.map, dim=1) if self.normalise == "local" else features.map).clamp(min=_LEAST)
        if self.pooling == "gem":
            pooled = (local**self.exponent).mean(dim=(2, 3)) ** (1 / self.exponent)
        else:
            pooled = local.amax(dim=(2, 3)) if self.pooling == "max" else local.mean(dim=(2, 3))
        if self.normalise == "pooled":
            pooled = F.normalize(pooled, dim=1)
        return pooled if self.projection is None else self.projection(pooled)

    def join(self, resolutions: list[Tensor]) -> Tensor:
        if not self.join_by_exponent:
            return super().join(resolutions)
        return F.normalize((torch.stack(resolutions) ** self.exponent).mean(dim=0) ** (1 / self.exponent), dim=1)
