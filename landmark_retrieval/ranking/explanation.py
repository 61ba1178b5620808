"""Why two photos match: how much each region of one adds to its score against the other."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from landmark_kernels import NetVLAD, reference
from torch import Tensor

from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.heads import NetVLADHead


def contributions(describer: Describer, photo: PhotoLike, others: np.ndarray) -> np.ndarray:
    """(M, H, W): what each cell of a grid over `photo` adds to its score with each of (M, dim) descriptors.

    With NetVLAD the cells sum to the score, up to the scale and offset of the steps that follow it. Other
    heads are not sums, and get the likeness of each cell's features to the other descriptor.
    """
    targets = torch.tensor(others, device=describer.device)
    if describer.model.whitening is not None:
        targets = targets @ describer.model.whitening.projection.float()
    (output,) = describer.map(partial(_grids, describer, targets), [photo], "Explaining")
    if isinstance(output, BadPhoto):
        raise output
    return output.value.numpy()


def _grids(describer: Describer, targets: Tensor, views: list[Tensor]) -> Tensor:
    """(1, M, H, W): the resolutions' contributions, summed on the finest grid."""
    head, grids = describer.model.head, []
    resolutions = [describer.features(pixels) for pixels in views]
    if turn := describer.turns(resolutions[0])[0]:
        resolutions = [describer.features(pixels.rot90(turn, (2, 3))) for pixels in views]
    for features in resolutions:
        local = head.local_map(features).float()[0]
        if isinstance(head, NetVLADHead):
            terms = _netvlad_terms(head.netvlad, local, targets)
        else:
            terms = torch.einsum("md,dhw->mhw", targets, F.normalize(local, dim=0))
        grid = terms.new_zeros(len(targets), *features.map.shape[2:])
        grid.flatten(1)[:, head.cells(features)[0]] = terms.flatten(1)
        grids.append(grid.rot90(-turn, (1, 2)))
    finest = max(grids, key=Tensor.numel)
    spread = [F.interpolate(grid[None], finest.shape[1:], mode="bilinear") * grid.numel() for grid in grids]
    return torch.stack(spread).mean(dim=0) / finest.numel()


def _netvlad_terms(layer: NetVLAD, cells: Tensor, targets: Tensor) -> Tensor:
    """With the norms held fixed, local vector x adds Σₖ aₖ (x − cₖ)·tₖ / (‖Vₖ‖ √K) to the score with t."""
    vectors = reference.local_vectors(cells[None], layer.pools)
    assignment, vectors = reference.soft_assignment(vectors, layer.weight, layer.bias)[0], vectors[0]
    residuals = assignment.T @ vectors - assignment.sum(dim=0)[:, None] * layer.centroids
    lengths = residuals.norm(dim=1, keepdim=True).clamp_min(reference.EPSILON)
    rows = targets[:, : residuals.numel()].unflatten(1, residuals.shape) / lengths / (residuals / lengths).norm()
    terms = ((vectors @ rows.mT - (rows * layer.centroids).sum(dim=2)[:, None]) * assignment).sum(dim=2)
    shapes = [(cells.shape[1] - pool + 1, cells.shape[2] - pool + 1) for pool in layer.pools]
    parts = terms.split([height * width for height, width in shapes], dim=1)
    # A pooled position's term is shared evenly by the cells of its window.
    shares = [
        F.avg_pool2d(F.pad(part.unflatten(1, shape), [pool - 1] * 4), pool, stride=1)
        for part, shape, pool in zip(parts, shapes, layer.pools, strict=True)
    ]
    return torch.stack(shares).sum(dim=0)
