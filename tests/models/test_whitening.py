import numpy as np
import pytest
import torch

from landmark_retrieval import UserError
from landmark_retrieval.config import WhiteningConfig
from landmark_retrieval.models import pca, whitening

CPU = torch.device("cpu")


def decaying(count, length, seed=0):
    rng = np.random.default_rng(seed)
    rank = min(count, length)
    directions = np.linalg.qr(rng.normal(size=(length, rank)))[0].T
    return torch.tensor(rng.normal(size=(count, rank)) * 0.8 ** np.arange(rank) @ directions + 0.3).float()


@pytest.mark.parametrize(
    ("count", "length"), [(90, 300), (400, 70), (400, 40)], ids=["by the Gram matrix", "by passes", "by the covariance"]
)
def test_components_are_those_of_an_exact_svd(count, length, monkeypatch):
    monkeypatch.setattr(pca, "_BLOCK", 32)
    monkeypatch.setattr(pca, "_LONGEST_EXACT", 64)
    data = decaying(count, length)
    centred = data.double().numpy() - data.double().numpy().mean(0)
    _, singular, expected = np.linalg.svd(centred, full_matrices=False)

    mean, directions, variances = pca.principal_components(data, 10, CPU)

    np.testing.assert_allclose(mean, data.mean(0), atol=1e-6)
    np.testing.assert_allclose(variances, singular[:10] ** 2 / (count - 1), rtol=1e-2)
    assert np.abs((directions.numpy() * expected[:10]).sum(1)).min() > 0.999


def test_a_large_sample_is_evened_out_and_a_small_one_is_left_nearly_alone():
    def spread(count):
        data = decaying(count, 16)
        layer = whitening.fit_whitening(data, 8, CPU)
        variances = ((data - layer.mean) @ layer.projection.T).var(0)
        return variances.max() / variances.min()

    assert spread(20_000) < 2
    assert spread(500) > 0.8**-14 / 3


def test_repeated_photos_give_finite_descriptors():
    data = decaying(3, 40).repeat(10, 1)
    output = whitening.fit_whitening(data, 20, CPU)(decaying(5, 40, seed=1))
    np.testing.assert_allclose(output.norm(dim=1), 1, atol=1e-5)


def test_identical_photos_are_refused():
    with pytest.raises(UserError, match="all the same"):
        whitening.fit_whitening(torch.ones(9, 20), 4, CPU)


@pytest.mark.parametrize(
    ("asked", "photos", "length", "kept"),
    [
        (None, 65_000, 32_768, 2048),
        (None, 8191, 32_768, 0),
        (None, 9000, 384, 384),
        (512, 996, 32_768, 512),
        (0, 1, 8, 0),
    ],
)
def test_the_dimension_follows_the_sample(asked, photos, length, kept):
    assert whitening.whitened_dim(WhiteningConfig(dim=asked), photos, length) == kept


def test_photos_of_places_are_whitened_sooner_and_more():
    dims = [whitening.whitened_dim(WhiteningConfig(), photos, 8192, of_places=True) for photos in (999, 1000, 3589)]
    assert dims == [0, 750, 2048]
    data = decaying(500, 16)
    layer = whitening.fit_whitening(data, 8, CPU, of_places=True)
    variances = ((data - layer.mean) @ layer.projection.T).var(0)
    assert variances.max() < 2 * variances.min()


def test_more_dimensions_than_photos_are_refused():
    with pytest.raises(UserError, match="at most 99 dimensions"):
        whitening.whitened_dim(WhiteningConfig(dim=100), 100, 32_768)
