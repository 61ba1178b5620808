"""The head in plain PyTorch: the specification of the kernels, and the path without a GPU."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-12
"""A local vector this short counts as zero; a cluster's residual this short fades out with its length."""


def local_vectors(features: Tensor, pools: Sequence[int]) -> Tensor:
    """Every position of every stride-1 max pool, at unit length: (B, D, H, W) to (B, N, D).

    The order is pool by pool, then row by row. The result is float32, or float64 for float64 features.
    """
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    maps = [F.max_pool2d(features, size, stride=1) if size > 1 else features for size in pools]
    vectors = torch.cat([pooled.permute(0, 2, 3, 1).flatten(1, 2) for pooled in maps], dim=1)
    lengths = torch.linalg.vector_norm(vectors, dim=2, keepdim=True)
    # A zero vector has no direction to turn. Dividing by EPSILON would give it a gradient of 1e12.
    return vectors * ((lengths > EPSILON) / lengths.clamp_min(EPSILON))


def soft_assignment(vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A = softmax(X Wᵀ + b): (B, N, D) to (B, N, K)."""
    with _without_autocast(vectors):
        return F.linear(vectors, weight.to(vectors.dtype), bias.to(vectors.dtype)).softmax(dim=2)


def netvlad(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    pools: Sequence[int],
    importance: Tensor | None = None,
) -> Tensor:
    """V = AᵀX − (ΣA) C, with each cluster's row normalised and then the whole: (B, D, H, W) to (B, K·D)."""
    with _without_autocast(features):
        vectors = local_vectors(features, pools)
        assignment = soft_assignment(vectors, weight, bias)
        if importance is not None:
            assignment = assignment * importance.flatten(1)[..., None].to(vectors.dtype)
        mass = assignment.sum(dim=1).unsqueeze(2)
        residuals = assignment.transpose(1, 2) @ vectors - mass * centroids.to(vectors.dtype)
        return F.normalize(F.normalize(residuals, dim=2, eps=EPSILON).flatten(1), dim=1, eps=EPSILON)


def _without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
