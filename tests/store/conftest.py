import shutil

import pytest

from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store


@pytest.fixture
def photos(tmp_path, photo_classes):
    return shutil.copytree(photo_classes, tmp_path / "photos")


@pytest.fixture
def path(tmp_path, photos, describer):
    """A store of the 24 photos."""
    update_store(tmp_path / "store", photos, list_photos(photos), describer)
    return tmp_path / "store"
