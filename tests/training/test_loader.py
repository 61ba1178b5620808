import shutil

import numpy as np
import pytest
import torch

from landmark_retrieval import Runtime, load, recipe
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.threads import threaded_map
from landmark_retrieval.training.augmentation import Augmentation
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.pool_descriptors import describe_pool
from landmark_retrieval.training.signals import Signals

PHOTOS = np.arange(8)
MAP_BYTES = 4 * 4 * 512 * 2


@pytest.fixture(scope="module")
def model(tiny_model):
    return load(tiny_model)


@pytest.fixture
def loader_of(model, photo_classes, tiny_config, tmp_path):
    data = read_labelled(shutil.copytree(photo_classes, tmp_path / "data"))

    def make(cache_gb=1.0, precision="auto"):
        config = recipe(tiny_config, {"train.frozen": 4, "train.augment": False, "train.cache_gb": cache_gb})
        return TrainingLoader(model, data, config, Runtime("cpu", precision), tmp_path / "cache", Signals())

    return make


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_mining_sees_the_descriptors_that_describe_gives(loader_of, model, cache_gb):
    loader = loader_of(cache_gb, "float32")
    expected = model.describe([loader.data.path(photo) for photo in PHOTOS], "float32")
    np.testing.assert_allclose(describe_pool(loader, PHOTOS, "")[1], expected, atol=1e-4)


def test_a_hit_reads_no_photo_and_equals_a_miss(loader_of, model, monkeypatch):
    loader = loader_of()
    [(missed, _)], first = loader.batches([[0, 1, 5]], 0), describe_pool(loader, PHOTOS, "")[1]
    monkeypatch.setattr(model, "read", lambda *_, **__: pytest.fail("a photo was read"))
    [(hit, _)] = loader.batches([[0, 1, 5]], 0)
    assert torch.equal(hit, missed)
    assert torch.equal(describe_pool(loader, PHOTOS, "")[1], first)


def test_the_cache_keeps_to_its_limit_across_runs_without_changing_results(loader_of, tmp_path):
    results = [describe_pool(loader_of(cache_gb=3.5 * MAP_BYTES / 1e9), PHOTOS, "")[1] for _ in range(2)]
    assert len(list((tmp_path / "cache").rglob("*.safetensors"))) == 3
    assert torch.equal(*results)


def test_a_cut_entry_and_an_edited_photo_are_computed_again(loader_of):
    loader = loader_of()
    before = describe_pool(loader, PHOTOS, "")[1]
    entry = loader.cache._file(0)
    entry.write_bytes(entry.read_bytes()[:1000])
    shutil.copyfile(loader.data.path(7), loader.data.path(1))
    torch.testing.assert_close(describe_pool(loader, PHOTOS, "")[1][:2], before[[0, 7]])


def test_a_photo_lost_after_mining_marks_only_its_step(loader_of, capsys):
    loader = loader_of()
    loader.data.path(2).unlink()
    assert [intact for _, intact in loader.batches([[0, 1, 4], [2, 3, 5]], 0)] == [True, False]
    assert "2.jpg" in capsys.readouterr().err


def test_augmentation_follows_its_seed_on_any_thread():
    pixels, augment = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), Augmentation(64)
    alone = [augment(pixels, seed) for seed in range(12)]
    threaded = list(threaded_map(lambda seed: augment(pixels, seed), range(11, -1, -1), workers=3, ahead=6))
    np.testing.assert_array_equal(threaded[::-1], alone)
    assert len({view.tobytes() for view in alone}) == 12
    assert alone[0].shape == pixels.shape
