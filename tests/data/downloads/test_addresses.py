from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval.benchmarks.protocols import PROTOCOLS
from landmark_retrieval.data import gldv2_files
from landmark_retrieval.data.downloads.data_set import DataSet
from landmark_retrieval.errors import UserError
from tests.data.downloads.publishing import PAGE, files_in, tar

THOR, VGG = "thor.robots.ox.ac.uk/datasets/oxford-buildings", "www.robots.ox.ac.uk/~vgg/data/oxbuildings"


@pytest.fixture
def publishers(server, monkeypatch):
    """Each real address becomes a folder on the test's server."""

    def local(sources):
        return tuple(
            replace(source, addresses=tuple(f"{server.address}/{url.split('://')[1]}" for url in source.addresses))
            for source in sources
        )

    for name, real in [(name, protocol.download) for name, protocol in PROTOCOLS.items() if protocol.download]:
        editions = tuple(replace(edition, sources=local(edition.sources)) for edition in real.editions)
        monkeypatch.setitem(PROTOCOLS, name, replace(PROTOCOLS[name], download=DataSet(local(real.sources), editions)))
    return server


@pytest.mark.parametrize("first", [None, PAGE, b"Not found", lambda handler: handler.send(b"x" * 5000, 9000)])
def test_addresses_are_tried_in_turn_and_the_originals_at_any_before_the_blurred(publishers, tmp_path, first):
    publishers.files = {
        f"{THOR}/oxbuild_images.tgz": first,
        f"{THOR}/oxbuild_images-v1.tgz": tar({"a.jpg": b"blurred"}),
        f"{VGG}/oxbuild_images.tgz": tar({"a.jpg": b"original"}),
        f"{VGG}/gt_files_170407.tgz": tar({"a.txt": b"labels"}),
    }
    assert publishers.download("oxford5k", mirror=None).edition.name == "original"
    assert files_in(tmp_path) == {"a.jpg": b"original", "a.txt": b"labels"}


def test_the_error_names_every_address_and_the_way_by_kaggle(publishers):
    with pytest.raises(UserError) as error:
        publishers.download("roxford5k", mirror=None)
    for words in f"{THOR}/oxbuild_images.tgz", f"{VGG}/oxbuild_images-v1.tgz", "gnd_roxford5k.pkl", "archive.zip":
        assert words in str(error.value)


def test_all_shards_are_the_default():
    assert [len(gldv2_files.archives(split, None).sources) for split in ("train", "retrieval")] == [500, 120]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.lists(st.integers(0, 499), min_size=1, max_size=2).map(sorted), min_size=1, max_size=4))
def test_ranges_include_both_ends_and_each_shard_once(ranges):
    shards = gldv2_files.archives("train", ", ".join("-".join(map(str, ends)) for ends in ranges)).sources
    expected = [n for n in range(500) if any(ends[0] <= n <= ends[-1] for ends in ranges)]
    assert [int(shard.name[-7:-4]) for shard in shards] == expected
