"""One store of 130 generated descriptors with an index of each format, and signed exports of it. Never change them."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from landmark_retrieval import export, open_store, remove
from landmark_retrieval.ranking.compressed_index import read_index


@pytest.fixture
def examples(tmp_path):
    with tarfile.open(Path(__file__).with_name("indexes_and_exports.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("version", [1, 2])
def test_each_photo_finds_itself_through_an_index_of_each_format(examples, version):
    store = open_store(examples / f"index_v{version}")
    assert read_index(store).search(store.descriptors[:], 1)[1].ravel().tolist() == list(range(130))


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_index_outlives_a_change_unless_it_has_no_checksum(examples, version):
    before = open_store(path := examples / f"index_v{version}")
    (lists,) = path.glob("index/*.faiss")
    remove(path, before.names[0])
    assert read_index(open_store(path)).search(before.descriptors[1:], 1)[1].ravel().tolist() == list(range(129))
    assert lists.exists() == (version == 2)


def test_a_store_of_format_3_opens_with_its_amendment_and_an_index_of_two_segments(tmp_path):
    """Photo n has the descriptor cos(n), cos(2n), … cos(8n). 5 and 131 were removed, and 133 is in no segment."""
    with tarfile.open(Path(__file__).with_name("amended_store.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store, numbers = open_store(tmp_path / "amended"), np.delete(np.arange(134), [5, 131])
    expected = np.cos(np.outer(numbers, np.arange(1, 9)))
    assert store.names == [f"0000/{number:016x}.jpg" for number in numbers]
    np.testing.assert_allclose(store.descriptors, expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6)
    assert [file.photos for file in read_index(store).segments] == [130, 3]
    assert read_index(store).search(store.descriptors[:], 1)[1].ravel().tolist() == list(range(132))


def test_exports_with_the_first_kind_of_signature_are_replaced(examples):
    export(examples / "index_v1", format="pairs", top=129, out=examples / "signed/pairs.txt")
    export(examples / "index_v1", format="npy", out=examples / "signed/d.npy")
    assert len((examples / "signed/pairs.txt").read_text().splitlines()) == 130 * 129 // 2
    assert np.load(examples / "signed/d.npy").shape == (130, 8)
