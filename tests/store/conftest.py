import shutil

import pytest
import torch

from landmark_retrieval import Describer, Model, Runtime
from landmark_retrieval.config import ImageConfig, ModelConfig


@pytest.fixture(scope="package")
def describer():
    """Loads in milliseconds, which these many updates need."""
    torch.manual_seed(0)
    model = Model(ModelConfig(backbone="test_resnet", head="gem"), ImageConfig(sizes=(32,))).eval()
    return Describer(model, Runtime(device="cpu", precision="float32"))


@pytest.fixture
def photos(tmp_path, photo_classes):
    return shutil.copytree(photo_classes, tmp_path / "photos")
