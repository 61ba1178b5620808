"""The paper's head: max pools, then NetVLAD, in one fused layer."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from landmark_kernels import NetVLAD, reference
from torch import Tensor

from landmark_retrieval import progress
from landmark_retrieval.config import Config
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.models.kmeans import kmeans


class NetVLADHead(Head):
    """A descriptor holds one cluster after another. With `by_channel`, it holds one channel after another."""

    takes_half_precision = True

    def __init__(self, channels: int, clusters: int, pools: Sequence[int], by_channel: bool = False) -> None:
        super().__init__()
        self.netvlad = NetVLAD(channels, clusters, pools)
        self.dim, self.window, self.by_channel = clusters * channels, max(pools), by_channel

    def forward(self, features: Features) -> Tensor:
        vlad = self.netvlad(self.local_map(features))
        return vlad.unflatten(1, self.netvlad.centroids.shape).mT.flatten(1) if self.by_channel else vlad

    def sample_vectors(self, features: Features) -> Tensor:
        return reference.local_vectors(features.map, self.netvlad.pools)

    def start(self, vectors: Tensor, config: Config) -> None:
        if len(vectors) < (clusters := len(self.netvlad.centroids)):
            raise UserError(
                f"These photos give {len(vectors)} local features, too few for {clusters} clusters. "
                "Add photos, or lower model.clusters."
            )
        progress.say(f"Clustering {len(vectors):,} local features.")
        self.netvlad.start_from(kmeans(vectors, clusters, config.seed), config.init.alpha)

    def cluster_masses(self, features: Features) -> Tensor:
        return self._assigned(features)[1].mean(dim=1)

    def contributions(self, features: Features, targets: Tensor) -> Tensor:
        """With the norms held fixed, local vector x adds Σₖ aₖ (x − cₖ)·tₖ / (‖Vₖ‖ √K) to the score with t."""
        (vectors,), (assignment,) = self._assigned(features)
        centroids, pools = self.netvlad.centroids, self.netvlad.pools
        if self.by_channel:
            targets = targets.unflatten(1, centroids.T.shape).mT.flatten(1)
        residuals = assignment.T @ vectors - assignment.sum(dim=0)[:, None] * centroids
        lengths = residuals.norm(dim=1, keepdim=True).clamp_min(reference.EPSILON)
        rows = targets[:, : residuals.numel()].unflatten(1, residuals.shape) / lengths / (residuals / lengths).norm()
        terms = ((vectors @ rows.mT - (rows * centroids).sum(dim=2)[:, None]) * assignment).sum(dim=2)
        height, width = self.local_map(features).shape[2:]
        shapes = [(height - pool + 1, width - pool + 1) for pool in pools]
        by_pool = terms.split([down * across for down, across in shapes], dim=1)
        # A pooled position's term is shared evenly by the cells of its window.
        shares = [
            F.avg_pool2d(F.pad(own.unflatten(1, shape), [pool - 1] * 4), pool, stride=1)
            for own, shape, pool in zip(by_pool, shapes, pools, strict=True)
        ]
        return torch.stack(shares).sum(dim=0)

    def _assigned(self, features: Features) -> tuple[Tensor, Tensor]:
        """The (B, N, D) local vectors, and their (B, N, K) soft assignment."""
        vectors = reference.local_vectors(self.local_map(features), self.netvlad.pools)
        return vectors, reference.soft_assignment(vectors, self.netvlad.weight, self.netvlad.bias)
