"""The head of the dinov2 recipe."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config import Config
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.netvlad import NetVLADHead
from landmark_retrieval.models.pca import principal_components


class AttendedHead(NetVLADHead):
    """NetVLAD on the third of the patches that the class token attends to most, then that token, at equal weight.

    Attention passes over sky, ground and crowds. Projecting the patches keeps the descriptor short without
    a PCA of descriptors, which would take thousands of photos.
    """

    needs_token = needs_attention = starts_at_half_size = True
    tolerates_int8 = False  # rounding changes which patches are chosen
    one_patch_in = 3

    def __init__(self, channels: int, clusters: int, local_dim: int) -> None:
        if local_dim > channels:
            raise UserError(f"model.local_dim must be at most {channels} for this backbone.")
        super().__init__(local_dim, clusters, pools=(1,))
        self.projection = nn.Linear(channels, local_dim)
        self.dim, self.token_dim = self.dim + channels, channels

    def forward(self, features: Features) -> Tensor:
        assert features.token is not None
        return torch.cat([super().forward(features), F.normalize(features.token, dim=1)], dim=1)

    def cells(self, features: Features) -> Tensor:
        assert features.attention is not None
        return features.attention.topk(-(-features.attention.shape[1] // self.one_patch_in)).indices

    def sample_vectors(self, features: Features) -> Tensor:
        """The chosen patches, before the projection."""
        patches = features.map.flatten(2).mT
        return patches.gather(1, self.cells(features)[..., None].expand(-1, -1, patches.shape[2]))

    def local_map(self, features: Features) -> Tensor:
        return self.projection(self.sample_vectors(features)).mT[:, :, None]

    def matching_vectors(self, features: Features) -> Tensor:
        return self.projection(super().matching_vectors(features))

    def start(self, vectors: Tensor, config: Config) -> None:
        """Project onto the patches' leading directions, half whitened, and cluster them there."""
        mean, directions, variances = principal_components(vectors, self.projection.out_features, vectors.device)
        scales = (variances / variances[0].clamp(min=1e-12)).clamp(min=1e-3) ** -0.25
        self.projection.weight.copy_(directions * scales[:, None])
        self.projection.bias.copy_(-self.projection.weight @ mean)
        super().start(F.normalize(self.projection(vectors), dim=1), config)
