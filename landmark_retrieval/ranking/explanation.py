"""Why two photos match: how much each region of one adds to its score against the other."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.head import Head


def contributions(describer: Describer, photo: PhotoLike, others: np.ndarray) -> np.ndarray:
    """(M, H, W): what each cell of a grid over `photo` adds to its score with each of (M, dim) descriptors.

    With NetVLAD the cells sum to the score, up to the scale and offset of the steps that follow it.
    """
    network, targets = describer.network, torch.tensor(others, device=describer.device)
    if network.whitening is not None:
        targets = targets @ network.whitening.projection.float()
    (output,) = describer.map(partial(network.oriented, partial(_grids, network.head, targets)), [photo], "Explaining")
    if isinstance(output, BadPhoto):
        raise output
    return np.rot90(output.value.numpy(), output.turns, (1, 2))


def _grids(head: Head, targets: Tensor, resolutions: list[Features]) -> Tensor:
    """(1, M, H, W): the resolutions' contributions, summed on the finest grid."""
    grids = []
    for features in resolutions:
        grid = targets.new_zeros(len(targets), *features.map.shape[2:])
        grid.flatten(1)[:, head.cells(features)[0]] = head.contributions(features, targets).flatten(1)
        grids.append(grid)
    finest = max(grids, key=Tensor.numel)
    spread = [F.interpolate(grid[None], finest.shape[1:], mode="bilinear") * grid.numel() for grid in grids]
    return torch.stack(spread).mean(dim=0) / finest.numel()
