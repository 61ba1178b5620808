"""The head as a careful user would write it in eager PyTorch: the baseline of every speed comparison."""

import torch
import torch.nn.functional as F
from torch import Tensor


def eager_head(features: Tensor, weight: Tensor, bias: Tensor, centroids: Tensor) -> Tensor:
    """(B, D, H, W) to float32 (B, K·D), by two matrix products in the features' own type."""
    maps = [F.max_pool2d(features, size, stride=1).permute(0, 2, 3, 1).flatten(1, 2) for size in (2, 3)]
    vectors = F.normalize(torch.cat(maps, dim=1), dim=2)
    assignment = F.linear(vectors, weight.to(vectors.dtype), bias.to(vectors.dtype)).softmax(dim=2)
    mass = assignment.sum(dim=1, dtype=torch.float32).unsqueeze(2)
    residuals = assignment.transpose(1, 2) @ vectors - mass * centroids
    return F.normalize(F.normalize(residuals, dim=2).flatten(1), dim=1)
