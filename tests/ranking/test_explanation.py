import copy

import numpy as np
import pytest
import torch
from PIL import Image

from landmark_retrieval import Describer, Runtime, load
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.models.heads.gem import GeMHead
from landmark_retrieval.models.whitening import Whitening
from landmark_retrieval.ranking.explanation import contributions


@pytest.fixture(scope="module")
def model(tiny_model):
    return load(tiny_model)


def describer_of(model, **changes):
    model = copy.deepcopy(model)
    for name, value in changes.items():
        setattr(model, name, value)
    return Describer(model, Runtime(device="cpu", precision="float32"))


def test_netvlad_cells_sum_to_the_score(model, photo_classes):
    describer, paths = describer_of(model), [photo_classes / f"class_{label}/0.jpg" for label in range(3)]
    descriptors = describer.describe(paths)
    grids = contributions(describer, paths[0], descriptors)
    np.testing.assert_allclose(grids.sum(axis=(1, 2)), descriptors @ descriptors[0], atol=1e-4)


@pytest.mark.parametrize("case", ["netvlad", "whitened", "two sizes", "gem"])
def test_the_half_that_two_photos_share_adds_most(model, case):
    changes = {"image": ImageConfig(sizes=(128, 160) if case == "two sizes" else (160,))}
    if case == "gem":
        changes["head"] = GeMHead(512)
    if case == "whitened":
        projection = torch.randn(1024, model.dim, generator=torch.Generator().manual_seed(0))
        changes["whitening"] = Whitening(torch.zeros(model.dim), projection)
    describer, rng = describer_of(model, **changes), np.random.default_rng(0)
    left, right = (
        np.asarray(Image.fromarray(np.uint8(rng.random((20, 10, 3)) * tint)).resize((80, 160)))
        for tint in ([255, 60, 30], [30, 120, 255])
    )
    like_left, like_right = describer.describe([np.hstack([left, left]), np.hstack([right, right])])
    # As the contact sheet does, take away what the photo has in common with both.
    others = np.stack([like_left, like_right]) - (like_left + like_right) / 2
    with_left, with_right = contributions(describer, np.hstack([left, right]), others)
    assert with_left[:, :4].min() > with_left[:, -4:].max()
    assert with_right[:, -4:].min() > with_right[:, :4].max()
