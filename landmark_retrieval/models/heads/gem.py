"""Generalised-mean pooling (Radenović, Tolias and Chum, 2018)."""

import torch
from torch import Tensor, nn

from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.head import Head


class GeMHead(Head):
    """The generalised mean of each channel, with a learned exponent."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dim, self.exponent = channels, nn.Parameter(torch.tensor(3.0))

    def forward(self, features: Features) -> Tensor:
        return (features.map.clamp(min=1e-6) ** self.exponent).mean(dim=(2, 3)) ** (1 / self.exponent)
