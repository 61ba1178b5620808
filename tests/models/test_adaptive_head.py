import numpy as np
import pytest
import torch

from landmark_retrieval import Features, UserError, init, load, recipe
from landmark_retrieval.models.heads.adaptive import AdaptiveHead


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@torch.no_grad()
@pytest.mark.parametrize("share", [0.3, 0])
def test_the_descriptor_is_that_of_a_literal_loop(share):
    torch.manual_seed(0)
    head, features = (
        AdaptiveHead(10, 3, 4, share),
        Features(torch.randn(1, 10, 3, 5), torch.randn(1, 10), torch.rand(1, 15)),
    )
    head.netvlad.start_from(centroids := 0.5 * torch.randn(3, 4), alpha=2)
    residuals, masses = np.zeros((3, 4)), np.zeros(3)
    for cell, attention in enumerate(features.attention[0].numpy() / features.attention.mean().item()):
        offsets = unit(head.projection(features.map[0, :, cell // 5, cell % 5]).numpy()) - centroids.numpy()
        nearness = np.exp(-2 * (offsets**2).sum(axis=1))
        assignment = nearness / nearness.sum() * attention**2 / (1 + attention**2)
        residuals += assignment[:, None] * offsets
        masses += assignment
    expected = np.sqrt(1 - share) * unit((unit(residuals) * masses[:, None] ** 0.35).ravel())
    expected = np.r_[expected, np.sqrt(share) * unit(features.token[0].numpy())] if share else expected
    assert head.dim == len(expected)
    np.testing.assert_allclose(head.pool(features)[0], expected, atol=1e-4)


@pytest.mark.parametrize(("common", "share"), [(0, 0.5), (0.17, 0.31), (0.6, 0.12)])
def test_the_tokens_share_falls_as_all_photos_grow_alike(common, share):
    """Every two tokens have the cosine `common`, except within five landmarks, where they are the same."""
    tokens = torch.cat([(1 - common) ** 0.5 * torch.eye(5).repeat(10, 1), torch.full((50, 1), common**0.5)], dim=1)
    (head := AdaptiveHead(6, 2, 4)).adapt(7 * tokens)
    assert head.share.item() == pytest.approx(share, abs=1e-4)


@pytest.mark.parametrize(("copies", "options", "share"), [(2, {}, 0.12), (1, {}, 0.5), (2, {"token_share": 0.7}, 0.7)])
def test_init_fits_the_share_only_from_enough_photos_and_the_model_keeps_it(
    photo_classes, tmp_path, copies, options, share
):
    (folder := tmp_path / "photos").mkdir()
    for number, path in enumerate(sorted(photo_classes.glob("*/*.jpg")) * copies):
        (folder / f"{number}.jpg").write_bytes(path.read_bytes())
    small = {"model.backbone": "test_vit", "model.clusters": 4, "model.local_dim": 8, "image.sizes": [64]}
    config = recipe(
        "balanced", small | {"init.weights": "random", "init.upright": False, "model.head_options": options}
    )
    model = load(init(folder, out=tmp_path / "model", config=config).model)
    assert (model.describe(folder / "0.jpg")[0, 32:] ** 2).sum() == pytest.approx(share, abs=1e-3)
    assert model.token_dim == model.dim - 32


@pytest.mark.parametrize("share", [0, 1])
def test_confidence_is_given_the_whole_of_a_descriptor_that_has_one_part(share):
    assert AdaptiveHead(6, 2, 4, share).token_dim == 0


@pytest.mark.parametrize("share", [-0.1, 2, "half"])
def test_a_share_outside_0_to_1_is_refused(share):
    with pytest.raises(UserError, match="token_share must be from 0 to 1"):
        AdaptiveHead(6, 2, 4, share)
