"""The head of the places recipe."""

import torch
from landmark_kernels import NetVLAD, reference
from torch import Tensor, nn

from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.adaptive import AdaptiveHead

_PACE = 6  # it starts from nothing, so it must learn faster than the rest of the head


class _WeightedNetVLAD(NetVLAD):
    """The kernels give the importance no gradient, so steps that need one go through PyTorch."""

    def forward(self, features: Tensor, importance: Tensor | None = None) -> Tensor:
        if importance is not None and importance.requires_grad:
            return reference.netvlad(features, self.weight, self.bias, self.centroids, self.pools, importance)
        return super().forward(features, importance)


class SalientHead(AdaptiveHead):
    """The adaptive head without the token, which also learns which patches count: façades, say, and not cars.

    Untrained, it goes by the class token's attention alone.
    """

    def __init__(self, channels: int, clusters: int, local_dim: int) -> None:
        super().__init__(channels, clusters, local_dim, token_share=0)
        self.netvlad = _WeightedNetVLAD(local_dim, clusters, pools=(1,))
        self.saliency = nn.Linear(channels, 1)
        nn.init.zeros_(self.saliency.weight)
        nn.init.zeros_(self.saliency.bias)

    def _weighted(self, features: Features) -> tuple[Tensor, Tensor]:
        local, attended = super()._weighted(features)
        learned = _PACE * self.saliency(features.map.permute(0, 2, 3, 1))[..., 0]
        return local, torch.sigmoid(attended.logit(eps=1e-6) + learned)
