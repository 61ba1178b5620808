"""The head of the default recipe."""

import numpy as np
import torch
import torch.nn.functional as F
from landmark_kernels import reference
from torch import Tensor

from landmark_retrieval.config.checks import require
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.attended import AttendedHead

_MASS_POWER = 0.35
# The token's share falls from the first to the second, as the lower quartile of its cosines rises likewise.
_SHARES, _QUARTILES = (0.5, 0.12), (0.12, 0.22)


class AdaptiveHead(AttendedHead):
    """NetVLAD on the patches, each weighted by the class token's attention, then that token, at a fitted weight.

    The token tells landmarks apart well. Where all photos show one kind of thing, as in streets, it follows weather
    and camera instead. So the more alike it finds the user's photos, the smaller is its share of the cosine.

    Args:
        token_share: A fixed share, from 0 to 1. At 0 the descriptor has no token.
    """

    share: Tensor
    tolerates_int8 = True
    one_patch_in = 2  # for the start and for local matching

    def __init__(self, channels: int, clusters: int, local_dim: int, token_share: float | None = None) -> None:
        is_share = token_share is None or (isinstance(token_share, int | float) and 0 <= token_share <= 1)
        require(is_share, f"In model.head_options, token_share must be from 0 to 1, not {token_share!r}.")
        super().__init__(channels, clusters, local_dim)
        self.register_buffer("share", torch.tensor(float(_SHARES[0] if token_share is None else token_share)))
        self.adapts = token_share is None
        self.dim -= channels if token_share == 0 else 0
        self.token_dim = 0 if token_share in (0, 1) else channels

    def forward(self, features: Features) -> Tensor:
        assert features.token is not None
        local, importance = self._weighted(features)
        rows = self.netvlad(local, importance).unflatten(1, self.netvlad.centroids.shape)
        # NetVLAD gives all clusters one length, but those that a photo hardly uses hold only noise.
        weights = (self._masses(local, importance) + 1e-6) ** _MASS_POWER
        vlad, token = F.normalize((rows * weights[..., None]).flatten(1), dim=1), F.normalize(features.token, dim=1)
        return torch.cat([vlad * (1 - self.share).sqrt(), token * self.share.sqrt()], dim=1)[:, : self.dim]

    def cluster_masses(self, features: Features) -> Tensor:
        return self._masses(*self._weighted(features))

    def adapt(self, tokens: Tensor) -> None:
        """A quartile, since the photos of one landmark are rightly alike, and may be many."""
        cosines = 1 - F.pdist(F.normalize(tokens.float().cpu(), dim=1)) ** 2 / 2
        self.share.fill_(np.interp(np.quantile(cosines.numpy(), 0.25), _QUARTILES, _SHARES))

    def _weighted(self, features: Features) -> tuple[Tensor, Tensor]:
        """The projected (B, D, H, W) map, and its (B, H, W) importance: a half at the mean attention.

        A hard choice of patches would turn int8's rounding into jumps.
        """
        assert features.attention is not None
        squares = (features.attention / features.attention.mean(dim=1, keepdim=True).clamp(min=1e-30)).detach() ** 2
        local = self.matching_vectors(features).mT.unflatten(2, features.map.shape[2:])
        return local, (squares / (1 + squares)).view_as(local[:, 0])

    def _masses(self, local: Tensor, importance: Tensor) -> Tensor:
        layer = self.netvlad
        assignment = reference.soft_assignment(reference.local_vectors(local, layer.pools), layer.weight, layer.bias)
        return F.normalize((assignment * importance.flatten(1)[..., None]).sum(dim=1), p=1, dim=1)
