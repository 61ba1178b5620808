"""PCA whitening: the layer, how much of it a sample supports, and its fit."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config import WhiteningConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.pca import principal_components

DEFAULT_DIM = 2048
# With fewer photos a dimension, a projection loses what other photos need: see docs/models.md.
PHOTOS_PER_DIM = 4
FEWEST_OF_PLACES = 1000


class Whitening(nn.Module):
    """`normalise(projection @ (descriptor − mean) + bias)`, with `projection` of shape (dim, D)."""

    mean: Tensor
    projection: Tensor
    bias: Tensor | None

    def __init__(self, mean: Tensor, projection: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("projection", projection)
        self.register_buffer("bias", bias)

    def forward(self, descriptors: Tensor) -> Tensor:
        return F.normalize(F.linear(descriptors - self.mean, self.projection, self.bias), dim=1)


def whitened_dim(config: WhiteningConfig, photos: int, dim: int, of_places: bool = False) -> int:
    """How many dimensions a fit on `photos` descriptors of length `dim` keeps; 0 where it is skipped."""
    if config.dim is None and of_places:
        return min(DEFAULT_DIM, dim, 3 * photos // 4) if photos >= FEWEST_OF_PLACES else 0
    if config.dim is None:
        return min(DEFAULT_DIM, dim) if photos >= PHOTOS_PER_DIM * DEFAULT_DIM else 0
    if config.dim > min(photos - 1, dim):
        raise UserError(
            f"whitening.dim is {config.dim}, but {photos:,} descriptors of {dim:,} values "
            f"give at most {min(photos - 1, dim):,} dimensions. Lower it, or add photos."
        )
    return config.dim


def fit_whitening(descriptors: Tensor, dim: int, device: torch.device, of_places: bool = False) -> Whitening:
    """Whiten (N, D) descriptors to `dim` values, on `device`, scaling each direction by 1 / √(variance + floor).

    The floor is the variance of one direction, so only the directions before it are evened out. It moves
    from the first direction at 1,000 photos, where strong directions are single landmarks and flattening
    them would erase those, to the 2,048th at 65,536, which is close to plain whitening. Photos `of_places`
    have only a few of each, so their strong directions are weather and cameras, and many more are evened out.
    """
    mean, directions, variances = principal_components(descriptors, dim, device)
    if variances[0] < 1e-10:
        raise UserError("Cannot fit whitening: the sampled photos are all the same. Set --whitening.dim 0.")
    evened = len(descriptors) // 4 if of_places else len(descriptors) ** 2 >> 21
    floor = variances[min(dim - 1, evened)].clamp(min=1e-4 * variances[0])
    return Whitening(mean, directions.mul_((floor / (variances + floor)).sqrt()[:, None])).cpu()
