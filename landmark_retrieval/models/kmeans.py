"""k-means, on the device that holds the vectors."""

import numpy as np
import torch
from torch import Tensor

_ITERATIONS = 25


def kmeans(vectors: Tensor, clusters: int, seed: int) -> Tensor:
    """(K, D) centroids of (N, D) vectors, by Lloyd's algorithm. A centroid that has no vectors stays where it is."""
    centroids = vectors[_first_centroids(len(vectors), clusters, seed)]
    for _ in range(_ITERATIONS):
        nearest = torch.addmm(centroids.square().sum(dim=1), vectors, centroids.T, alpha=-2).argmin(dim=1)
        members = (nearest == torch.arange(clusters, device=vectors.device)[:, None]).to(vectors.dtype)
        sums, counts = members @ vectors, members.sum(dim=1, keepdim=True)  # index_add varies from run to run on a GPU
        centroids = torch.where(counts > 0, sums / counts, centroids)
    return centroids


def _first_centroids(count: int, clusters: int, seed: int) -> list[int]:
    """The vectors that faiss starts from with this seed, so that results can be checked against it."""
    order = list(range(count))
    for at, draw in enumerate(np.random.RandomState(seed + 1).randint(2**32, size=clusters, dtype=np.uint32).tolist()):
        other = at + draw % (count - at)
        order[at], order[other] = order[other], order[at]
    return order[:clusters]
