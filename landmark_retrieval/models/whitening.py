"""PCA whitening: the layer, how much of it a sample supports, and a fit that needs no D × D matrix."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config import WhiteningConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.precisions import cpu_has_bfloat16

DEFAULT_DIM = 2048
# With fewer photos a dimension, a projection loses what other photos need: see docs/models.md.
PHOTOS_PER_DIM = 4
_POWER_STEPS = 5
_SPARE_DIMS = 16
_BLOCK = 2048
_LARGEST_GRAM = 16_384


class Whitening(nn.Module):
    """`normalise(projection @ (descriptor − mean))`, with `projection` of shape (dim, D)."""

    mean: Tensor
    projection: Tensor

    def __init__(self, mean: Tensor, projection: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("projection", projection)

    def forward(self, descriptors: Tensor) -> Tensor:
        return F.normalize(F.linear(descriptors - self.mean, self.projection), dim=1)


def whitened_dim(config: WhiteningConfig, photos: int, dim: int) -> int:
    """How many dimensions a fit on `photos` descriptors of length `dim` keeps; 0 where it is skipped."""
    if config.dim is None:
        return min(DEFAULT_DIM, dim) if photos >= PHOTOS_PER_DIM * DEFAULT_DIM else 0
    if config.dim > min(photos - 1, dim):
        raise UserError(
            f"whitening.dim is {config.dim}, but {photos:,} descriptors of {dim:,} values "
            f"give at most {min(photos - 1, dim):,} dimensions. Lower it, or add photos."
        )
    return config.dim


def fit_whitening(descriptors: Tensor, dim: int) -> Whitening:
    """Whiten (N, D) descriptors to `dim` values, scaling each direction by 1 / √(variance + floor).

    The floor is the variance of one direction, so only the directions before it are evened out. It moves
    from the first direction at 1,000 photos, where strong directions are single landmarks and flattening
    them would erase those, to the 2,048th at 65,536, which is close to plain whitening.
    """
    mean, directions, variances = principal_components(descriptors, dim)
    if variances[0] < 1e-10:
        raise UserError("Cannot fit whitening: the sampled photos are all the same. Set --whitening.dim 0.")
    floor = variances[min(dim - 1, len(descriptors) ** 2 >> 21)].clamp(min=1e-4 * variances[0])
    return Whitening(mean, directions.mul_((floor / (variances + floor)).sqrt()[:, None]))


def principal_components(descriptors: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The (D,) mean, the (dim, D) leading directions and their variances, by subspace iteration over photos.

    `descriptors` may be float16: it is widened one block of columns at a time.
    """
    count, length = descriptors.shape
    mean = torch.cat([block.float().mean(dim=0) for block in descriptors.split(_BLOCK, dim=1)])

    # Where the CPU multiplies bfloat16, operands are rounded to it: far less noise than that of the sample.
    dtype = torch.bfloat16 if cpu_has_bfloat16() else torch.float32

    def blocks() -> Iterator[Tensor]:
        for block, centre in zip(descriptors.split(_BLOCK, dim=1), mean.split(_BLOCK), strict=True):
            yield torch.sub(block, centre, out=torch.empty(block.shape, dtype=dtype))

    times_gram = _gram_product(blocks, count, dtype, explicit=count <= min(length, _LARGEST_GRAM))
    basis = torch.randn(count, min(dim + _SPARE_DIMS, count, length), generator=torch.Generator().manual_seed(0))
    for _ in range(_POWER_STEPS):
        basis = torch.linalg.qr(times_gram(basis)).Q
    rotation = torch.linalg.eigh(basis.T @ times_gram(basis)).eigenvectors.flip(1)[:, :dim]
    mixtures = (rotation.T @ basis.T).to(dtype)
    directions = torch.cat([mixtures @ block for block in blocks()], dim=1).float()
    lengths = directions.norm(dim=1)
    # A direction without variance, as when photos repeat, is rounding noise: it comes out as zeros.
    directions *= torch.where(lengths > 5e-3 * lengths[0], 1 / lengths, 0)[:, None]
    return mean, directions, lengths.square() / (count - 1)


def _gram_product(
    blocks: Callable[[], Iterator[Tensor]], count: int, dtype: torch.dtype, explicit: bool
) -> Callable[[Tensor], Tensor]:
    """The function `Q ↦ X Xᵀ Q`. For a modest N, forming half of X Xᵀ once is cheaper than passes over X."""

    def by_passes(basis: Tensor) -> Tensor:
        product, rounded = torch.zeros(basis.shape), basis.to(dtype)
        for block in blocks():
            product += block @ (block.T @ rounded)
        return product

    if not explicit:
        return by_passes
    lower = torch.zeros(count, count)
    for block in blocks():
        for top in range(0, count, _BLOCK):
            lower[top : top + _BLOCK, : top + _BLOCK] += block[top : top + _BLOCK] @ block[: top + _BLOCK].T
    gram = lower.tril_().to(dtype)
    gram += gram.tril(-1).T
    return lambda basis: (gram @ basis.to(dtype)).float()
