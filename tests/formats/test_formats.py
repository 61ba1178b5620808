"""What earlier releases wrote must open in this one. Add an example for each new version; never change one.

Each example is a store of one generated photo, with its model. `stores_vN` have models of format N
(up to 2, in stores of format 1), and `checksummed_store` is a store of format 2.
The weights repeat, so that they compress.
The checkpoint's example, run_v1.zip, is opened in commands/test_train.py.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from landmark_retrieval import Runtime, extract, load, open_store, search


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (1, "vgg_whitened"),
        (1, "vit_attended"),
        (1, "resnet_gem"),
        (2, "vit_upright"),
        (3, "eva_upright"),
        (3, "resnet_views"),
    ],
)
def test_a_store_with_a_model_of_each_format_opens_and_describes_as_it_did(version, name, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"stores_v{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, [m for m in archive if m.name.startswith((name, "photos"))], filter="data")
    store, photo = open_store(tmp_path / name), tmp_path / "photos/facade.png"

    np.testing.assert_allclose(load(store.path).describe(photo, "float32"), store.descriptors[:], atol=1e-3)
    assert search(store.path, photo, runtime=Runtime(precision="float32")).results[0][0].name == "facade.png"
    assert extract(photo.parent, out=store.path, model=store.path).unchanged == 1
    np.testing.assert_array_equal(open_store(store.path).descriptors, store.descriptors)


def test_a_store_of_format_2_opens_and_passes_its_checksums(tmp_path):
    with tarfile.open(Path(__file__).with_name("checksummed_store.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store, photo = open_store(tmp_path / "checksummed"), tmp_path / "photos/facade.png"

    assert (store.names, store.turns.tolist()) == (["facade.png"], [0])
    np.testing.assert_allclose(load(store.path).describe(photo, "float32"), store.descriptors[:], atol=1e-3)
    assert extract(photo.parent, out=store.path).unchanged == 1
