"""The paper's head: max pools, then NetVLAD, in one fused layer."""

from collections.abc import Sequence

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

    def local_map(self, features: Features) -> Tensor:
        """The (B, D, H, W) map whose positions are pooled."""
        return features.map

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
        vectors = reference.local_vectors(self.local_map(features), self.netvlad.pools)
        return reference.soft_assignment(vectors, self.netvlad.weight, self.netvlad.bias).mean(dim=1)
