import shutil

import pytest
import torch

from landmark_retrieval import Describer, Model, Runtime
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store


@pytest.fixture(scope="package")
def describer():
    """Loads in milliseconds, which these many updates need."""
    torch.manual_seed(0)
    model = Model(ModelConfig(backbone="test_resnet", head="gem"), ImageConfig(sizes=(32,))).eval()
    return Describer(model, Runtime(device="cpu", precision="float32"))


@pytest.fixture
def photos(tmp_path, photo_classes):
    return shutil.copytree(photo_classes, tmp_path / "photos")


@pytest.fixture
def path(tmp_path, photos, describer):
    """A store of the 24 photos."""
    update_store(tmp_path / "store", photos, list_photos(photos), describer)
    return tmp_path / "store"
