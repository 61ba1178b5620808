"""The public function and layer: they check their input and choose between Triton and PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from landmark_kernels import ops, reference
from landmark_kernels.dispatch import LARGEST_POOL, Backend, fuses_netvlad


def netvlad(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    pools: Sequence[int] = (2, 3),
    backend: Backend = "auto",
    importance: Tensor | None = None,
) -> Tensor:
    """Pool a feature map, and aggregate all the pooled positions into one unit descriptor per photo.

    Args:
        features: (B, D, H, W), of any strides; `channels_last` is the fastest.
        weight: (K, D), of the soft assignment.
        bias: (K,), of the soft assignment.
        centroids: (K, D).
        pools: window sizes of the stride-1 max pools; 1 takes the map as it is.
        backend: "auto" is Triton for CUDA tensors where it builds and passes its self-test, and otherwise "torch".
        importance: (B, H, W), with `pools` (1,): how much each position counts, from 0 to 1. It gets no gradient.

    Returns:
        (B, K·D) in float32, or in float64 for float64 features.
    """
    _check(features, weight, bias, centroids, pools)
    if importance is not None:
        if tuple(pools) != (1,) or importance.shape != features[:, 0].shape or importance.device != features.device:
            raise ValueError("importance needs pools of (1,), and the features' device and (B, H, W)")
        importance = importance.detach()
    backward = torch.is_grad_enabled() and any(each.requires_grad for each in (features, weight, bias, centroids))
    if fuses_netvlad(features, bias.shape[0], pools, backward, backend):
        # Neither `sorted` nor `in`: `torch.compile` may turn these into symbols, on which both go wrong.
        ascending = [size for size in range(1, LARGEST_POOL + 1) for pool in pools if pool == size]
        return ops.netvlad(features, weight, bias, centroids, ascending, importance)
    return reference.netvlad(features, weight, bias, centroids, pools, importance)


class NetVLAD(nn.Module):
    """`netvlad` with its parameters. Call `start_from` with k-means centroids before training it."""

    def __init__(self, dim: int, clusters: int = 64, pools: Sequence[int] = (2, 3), backend: Backend = "auto") -> None:
        super().__init__()
        self.pools = tuple(pools)
        self.backend = backend
        self.weight = nn.Parameter(torch.empty(clusters, dim))
        self.bias = nn.Parameter(torch.empty(clusters))
        self.centroids = nn.Parameter(torch.empty(clusters, dim))
        self.start_from(torch.randn(clusters, dim) * dim**-0.5)

    @torch.no_grad()
    def start_from(self, centroids: Any, alpha: float = 30.0) -> None:
        """Assign each vector x by softmax(−α‖x − c‖²) over the (K, D) tensor or array C: W = 2αC, b = −α‖C‖²."""
        if centroids.shape != self.centroids.shape:
            raise ValueError(f"centroids must be {tuple(self.centroids.shape)}, not {tuple(centroids.shape)}")
        self.centroids.copy_(torch.as_tensor(centroids))
        self.weight.copy_(2 * alpha * self.centroids)
        self.bias.copy_(-alpha * self.centroids.square().sum(dim=1))

    def forward(self, features: Tensor, importance: Tensor | None = None) -> Tensor:
        """(B, D, H, W) to (B, K·D)."""
        return netvlad(features, self.weight, self.bias, self.centroids, self.pools, self.backend, importance)

    def extra_repr(self) -> str:
        clusters, dim = self.centroids.shape
        return f"dim={dim}, clusters={clusters}, pools={self.pools}, backend={self.backend!r}"


def _check(features: Tensor, weight: Tensor, bias: Tensor, centroids: Tensor, pools: Sequence[int]) -> None:
    if features.ndim != 4 or not features.is_floating_point():
        raise ValueError(f"features must be (B, D, H, W) floats, not {tuple(features.shape)} {features.dtype}")
    _, dim, height, width = features.shape
    if bias.ndim != 1 or not weight.shape == centroids.shape == (bias.shape[0], dim) or not weight.numel():
        raise ValueError(
            f"for features of {dim} channels, weight and centroids must be (K, {dim}) and bias (K,), "
            f"not {tuple(weight.shape)}, {tuple(centroids.shape)} and {tuple(bias.shape)}"
        )
    if not features.device == weight.device == bias.device == centroids.device:
        raise ValueError(f"features are on {features.device}: move weight, bias and centroids there too")
    if not pools or min(pools) < 1 or len(set(pools)) != len(pools):
        raise ValueError(f"pools must be distinct window sizes of 1 or more, such as (2, 3), not {pools}")
    if height < max(pools) or width < max(pools):
        raise ValueError(
            f"a {height}×{width} feature map is smaller than the {max(pools)}×{max(pools)} pool: "
            "use a larger photo or smaller pools"
        )
