"""Principal components: exact for short vectors, and without a D × D matrix for long ones."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from landmark_retrieval.inference.precisions import cpu_has_bfloat16

_LONGEST_EXACT = 2048
_POWER_STEPS = 5
_SPARE_DIMS = 16
_BLOCK = 2048
_LARGEST_GRAM = 16_384


def principal_components(vectors: Tensor, dim: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The (D,) mean of (N, D) vectors, their (dim, D) leading directions and those variances, computed on `device`.

    `vectors` may be float16 and lie on the CPU: they are widened and moved one block at a time.
    """
    fit = _from_covariance if vectors.shape[1] <= _LONGEST_EXACT else _by_subspace_iteration
    # mps has neither float64 nor eigenvectors.
    mean, directions, variances = fit(vectors, dim, torch.device("cpu") if device.type == "mps" else device)
    return mean.to(device), directions.to(device), variances.to(device)


def _from_covariance(vectors: Tensor, dim: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    mean = torch.stack([rows.to(device).double().sum(dim=0) for rows in vectors.split(_BLOCK)]).sum(0) / len(vectors)
    scatter = mean.new_zeros(len(mean), len(mean))
    for rows in vectors.split(_BLOCK):
        centred = rows.to(device) - mean
        scatter.addmm_(centred.T, centred)
    variances, directions = torch.linalg.eigh(scatter / max(1, len(vectors) - 1))
    return mean.float(), directions.T.flip(0)[:dim].float().contiguous(), variances.flip(0)[:dim].float().clamp(min=0)


def _by_subspace_iteration(vectors: Tensor, dim: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    count, length = vectors.shape
    mean = torch.cat([block.to(device).float().mean(dim=0) for block in vectors.split(_BLOCK, dim=1)])
    # Where the CPU multiplies bfloat16, operands are rounded to it: far less noise than that of the sample.
    dtype = torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32

    def blocks() -> Iterator[Tensor]:
        for block, centre in zip(vectors.split(_BLOCK, dim=1), mean.split(_BLOCK), strict=True):
            yield torch.sub(block.to(device), centre, out=centre.new_empty(block.shape, dtype=dtype))

    times_gram = _gram_product(blocks, count, dtype, device, explicit=count <= min(length, _LARGEST_GRAM))
    basis = torch.randn(count, min(dim + _SPARE_DIMS, count, length), generator=torch.Generator().manual_seed(0))
    basis = basis.to(device)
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
    blocks: Callable[[], Iterator[Tensor]], count: int, dtype: torch.dtype, device: torch.device, explicit: bool
) -> Callable[[Tensor], Tensor]:
    """The function `Q ↦ X Xᵀ Q`. For a modest N, forming half of X Xᵀ once is cheaper than passes over X."""

    def by_passes(basis: Tensor) -> Tensor:
        product, rounded = basis.new_zeros(basis.shape), basis.to(dtype)
        for block in blocks():
            product += block @ (block.T @ rounded)
        return product

    if not explicit:
        return by_passes
    lower = torch.zeros(count, count, device=device)
    for block in blocks():
        for top in range(0, count, _BLOCK):
            lower[top : top + _BLOCK, : top + _BLOCK] += block[top : top + _BLOCK] @ block[: top + _BLOCK].T
    gram = lower.tril_().to(dtype)
    gram += gram.tril(-1).T
    return lambda basis: (gram @ basis.to(dtype)).float()
