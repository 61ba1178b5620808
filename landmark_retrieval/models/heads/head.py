"""What every head is. docs/extending.md shows how to write one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config import Config
from landmark_retrieval.models.backbones.backbone import Features


class Head(nn.Module):
    """Made as `Head(channels, **options)`. It sets `dim`, and its `forward` maps `Features` to (B, dim) vectors."""

    dim: int
    token_dim = 0  # how many of the last values are a class token that follows pooled local features
    window = 1  # the least height and width of a map that it can pool
    needs_token = False
    needs_attention = False
    takes_half_precision = False  # otherwise it is given float32, whatever the backbone ran in
    starts_at_half_size = False  # whether `start` does as well with the features of smaller photos
    tolerates_int8 = True  # otherwise auto leaves the backbone in floats
    adapts = False  # whether it has an `adapt`

    def pool(self, features: Features) -> Tensor:
        """(B, dim) unit vectors in float32."""
        return F.normalize(self(features if self.takes_half_precision else features.in_float32()).float(), dim=1)

    def join(self, resolutions: list[Tensor]) -> Tensor:
        """The results of `pool` at several resolutions, as one batch of unit vectors."""
        return F.normalize(sum(resolutions[1:], resolutions[0]), dim=1)

    def start(self, vectors: Tensor, config: Config) -> None:
        """Fit the head, before any training, to (N, D) `sample_vectors` of the user's photos."""

    def adapt(self, tokens: Tensor) -> None:
        """Fit the head, after `start`, to the (N, D) class tokens of the user's photos, if there are a few dozen."""

    def sample_vectors(self, features: Features) -> Tensor:
        """The (B, N, D) local features that `start` learns from."""
        return features.map.float().flatten(2).mT

    def matching_vectors(self, features: Features) -> Tensor:
        """(B, H·W, D): what local matching compares, row by row."""
        return features.map.flatten(2).mT

    def cells(self, features: Features) -> Tensor:
        """(B, N): those of the H·W positions that tell places apart."""
        photos, _, height, width = features.map.shape
        return torch.arange(height * width, device=features.map.device).expand(photos, -1)

    def cluster_masses(self, features: Features) -> Tensor:
        """(B, K): the share of each photo that goes to each cluster. Training logs it for a head that defines it."""
        raise NotImplementedError
