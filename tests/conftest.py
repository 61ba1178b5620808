import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined, so it must be set before any test module is imported.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real photos and ground truth in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def tiny_config():
    """A random VGG11 at 64 px with 4 clusters: the real code path, in milliseconds a photo."""
    from landmark_retrieval import recipe

    changes = {"model.backbone": "vgg11", "model.clusters": 4, "init.weights": "random", "image.sizes": [64]}
    return recipe("paper", changes)


@pytest.fixture(scope="session")
def photo_classes(tmp_path_factory):
    """`class_0/0.jpg` to `class_5/3.jpg`, 128 × 96: shifted, noisy views of six patterns. Do not change them."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for label in range(6):
        pattern = Image.fromarray(rng.integers(0, 256, (7, 9, 3), np.uint8)).resize((144, 112))
        (root / f"class_{label}").mkdir()
        for view in range(4):
            x, y = rng.integers(0, 16, 2)
            pixels = np.asarray(pattern)[y : y + 96, x : x + 128] + rng.normal(0, 8, (96, 128, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"class_{label}/{view}.jpg")
    return root


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, photo_classes, tiny_config):
    """The folder of a model made by `init`. Do not change it."""
    from landmark_retrieval import init

    return init(photo_classes, out=tmp_path_factory.mktemp("model"), config=tiny_config).model


@pytest.fixture(scope="module")
def describer():
    """A tiny ResNet in float32. It loads in milliseconds, which tests with many updates need."""
    from landmark_retrieval import Describer, Model, Runtime
    from landmark_retrieval.config import ImageConfig, ModelConfig

    torch.manual_seed(0)
    model = Model(ModelConfig(backbone="test_resnet", head="gem"), ImageConfig(sizes=(32,))).eval()
    return Describer(model, Runtime(device="cpu", precision="float32"))


@pytest.fixture(scope="session")
def leave_one_out_map():
    """mAP with each descriptor as a query against the rest, by a literal loop."""

    def score(descriptors, labels):
        aps = []
        for query, similarities in enumerate(descriptors @ descriptors.T):
            ranking = [photo for photo in np.argsort(-similarities, kind="stable") if photo != query]
            ranks = [rank for rank, photo in enumerate(ranking, 1) if labels[photo] == labels[query]]
            aps.append(np.mean([found / rank for found, rank in enumerate(ranks, 1)]))
        return 100 * np.mean(aps)

    return score
