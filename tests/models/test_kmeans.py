import faiss
import numpy as np
import pytest
import torch

from landmark_retrieval.models import pca
from landmark_retrieval.models.kmeans import kmeans

META = torch.device("meta")


@pytest.mark.parametrize("seed", [0, 7])
def test_centroids_are_those_of_faiss(seed):
    vectors = torch.randn(600, 8, generator=torch.Generator().manual_seed(seed))
    theirs = faiss.Kmeans(8, 12, seed=seed, min_points_per_centroid=1)
    theirs.train(vectors.numpy())
    np.testing.assert_allclose(kmeans(vectors, 12, seed), theirs.centroids, atol=1e-5)


def test_identical_vectors_give_finite_centroids():
    assert torch.equal(kmeans(torch.ones(9, 4), 3, 0), torch.ones(3, 4))


@pytest.mark.parametrize("shape", [(50, 16), (50, 3000), (3000, 2100)])
def test_kmeans_and_pca_run_on_the_device_and_never_read_from_it(shape):
    vectors = torch.zeros(shape, dtype=torch.float16)
    assert all(each.is_meta for each in pca.principal_components(vectors, 4, META))
    assert kmeans(vectors.float().to(META), 4, 0).shape == (4, shape[1])
