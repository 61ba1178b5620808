"""From a backbone's features to one unit vector a photo."""

import torch
import torch.nn.functional as F
from landmark_kernels import NetVLAD
from torch import Tensor, nn

from landmark_retrieval.config import ModelConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.families import AttendingTransformer, Backbone, Features


class Head(nn.Module):
    """Maps `Features` to (B, dim) unit vectors in float32. The map's sides must be at least `window`."""

    dim: int
    window = 1

    def local_map(self, features: Features) -> Tensor:
        """The (B, D, H, W) map whose positions the head pools."""
        return features.map

    def cells(self, features: Features) -> Tensor:
        """(B, positions): where each position of `local_map` lies in the backbone's map, counted row by row."""
        photos, _, height, width = features.map.shape
        return torch.arange(height * width, device=features.map.device).expand(photos, -1)


class NetVLADHead(Head):
    def __init__(self, config: ModelConfig, dim: int) -> None:
        super().__init__()
        self.netvlad = NetVLAD(dim, config.clusters, config.pools)
        self.dim, self.window = config.clusters * dim, max(config.pools)

    def forward(self, features: Features) -> Tensor:
        return self.netvlad(features.map)


class AttendedHead(NetVLADHead):
    """NetVLAD on the third of the patches that the class token attends to most, then that token, at equal weight.

    Attention passes over sky, ground and crowds. Projecting the patches keeps the descriptor short without
    a PCA of descriptors, which would take thousands of photos.
    """

    def __init__(self, config: ModelConfig, dim: int) -> None:
        assert config.local_dim is not None
        super().__init__(config, config.local_dim)
        self.projection = nn.Linear(dim, config.local_dim)
        self.dim += dim

    def cells(self, features: Features) -> Tensor:
        assert features.attention is not None
        return features.attention.topk((features.attention.shape[1] + 2) // 3).indices

    def patches(self, features: Features) -> Tensor:
        """The (B, N, D) chosen patches, before the projection."""
        patches = features.map.flatten(2).mT
        return patches.gather(1, self.cells(features)[..., None].expand(-1, -1, patches.shape[2]))

    def local_map(self, features: Features) -> Tensor:
        return self.projection(self.patches(features)).mT[:, :, None]

    def forward(self, features: Features) -> Tensor:
        assert features.token is not None
        return torch.cat([self.netvlad(self.local_map(features)), F.normalize(features.token, dim=1)], dim=1) * 0.5**0.5

    @torch.no_grad()
    def start_projection(self, patches: Tensor) -> None:
        """Project onto the leading directions of (N, D) patches, half whitened."""
        variances, directions = torch.linalg.eigh(patches.double().T.cov(correction=0))
        kept = slice(-self.projection.out_features, None)
        scales = (variances[kept] / variances[-1].clamp(min=1e-12)).clamp(min=1e-3) ** -0.25
        self.projection.weight.copy_((directions[:, kept] * scales).T)
        self.projection.bias.copy_(-self.projection.weight @ patches.mean(dim=0).to(self.projection.bias))


class GeMHead(Head):
    """The generalised mean of each channel, with a learned exponent (Radenović, Tolias and Chum, 2018)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim, self.exponent = dim, nn.Parameter(torch.tensor(3.0))

    def forward(self, features: Features) -> Tensor:
        powers = features.map.float().clamp(min=1e-6) ** self.exponent
        return F.normalize(powers.mean(dim=(2, 3)) ** (1 / self.exponent), dim=1)


class TokenHead(Head):
    """A transformer's class token."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, features: Features) -> Tensor:
        assert features.token is not None
        return F.normalize(features.token.float(), dim=1)


def create_head(config: ModelConfig, backbone: Backbone) -> Head:
    if config.head == "token" and not getattr(backbone, "has_token", False):
        raise UserError(f"{config.backbone} has no class token. Choose another model.head or model.backbone.")
    if config.head == "attended":
        if not isinstance(backbone, AttendingTransformer):
            raise UserError(
                f"The attended head, which the dinov2 recipe has, needs a plain ViT with a class token; "
                f"{config.backbone} is none. Use --config paper, or --model.head netvlad or gem."
            )
        if (config.local_dim or 0) > backbone.dim:
            raise UserError(f"model.local_dim must be at most {backbone.dim} for {config.backbone}.")
        return AttendedHead(config, backbone.dim)
    if config.head == "netvlad":
        return NetVLADHead(config, backbone.dim)
    return {"gem": GeMHead, "token": TokenHead}[config.head](backbone.dim)
