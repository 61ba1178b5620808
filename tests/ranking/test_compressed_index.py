import json

import faiss
import numpy as np
import pytest

from landmark_retrieval import UserError, index, open_store
from landmark_retrieval.ranking.compressed_index import index_is_damaged, read_index, searcher
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.commit import commit
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.reader import Manifest, Store


def clustered(count, dim):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1 + count // 30, dim))[rng.integers(1 + count // 30, size=count)]
    vectors += 0.7 * rng.normal(size=vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def store_of(path, vectors):
    (path / "data").mkdir(exist_ok=True)
    entries = (Entry(f"{row:06}", (1, 1), (0, 0, 0), 0, "float32") for row in range(len(vectors)))
    write_shard(path / "data", zip(entries, vectors, strict=True))
    empty = Store(path, Manifest(vectors.shape[1], "/", as_stored=False))
    commit(empty, Catalogue().updated(*read_journals(path / "data", [])), path)
    return open_store(path)


@pytest.mark.parametrize(("count", "dim"), [(4000, 64), (1000, 33), (150, 2100), (120, 16), (3, 8), (1, 2100)])
def test_unseen_queries_find_their_neighbours_with_exact_scores(tmp_path, count, dim):
    queries, database = np.split(clustered(count + 50, dim), [50])
    store = store_of(tmp_path, database)
    built = index(tmp_path)
    scores, found = read_index(store).search(queries, 10)
    true = queries @ database.T
    best = np.argsort(-true)[:, :10]
    assert (found[:, :, None] == best[:, None]).any(axis=2).mean() >= 0.95
    assert built.recall >= 0.98
    np.testing.assert_allclose(scores, np.take_along_axis(true, found, 1), atol=1e-5)
    assert (np.diff(scores) <= 0).all()


def test_a_list_longer_than_the_probes_reach_is_still_whole(tmp_path):
    store = store_of(tmp_path, database := clustered(4000, 16))
    index(tmp_path)
    assert searcher(store)(database[:2], 3900)[1].min() == 0
    assert len(set(searcher(store)(database[:1], 400)[1][0])) == 400


def test_an_index_of_earlier_contents_is_never_used_and_is_then_replaced(tmp_path, capsys):
    store_of(tmp_path, database := clustered(2000, 16))
    index(tmp_path)
    changed = store_of(tmp_path, database[::-1])  # the same names, count and vectors, in other rows
    assert searcher(changed)(database[:3], 1)[1].ravel().tolist() == [1999, 1998, 1997]
    assert "Run `index` again" in capsys.readouterr().err
    assert list(tmp_path.glob("index/*.faiss")) != [built := index(tmp_path).index]
    assert list(tmp_path.glob("index/*.faiss")) == [built]


def as_version_1(file):
    settings = json.loads(file.with_suffix(".json").read_text())
    del settings["checksum"]
    file.with_suffix(".json").write_text(json.dumps(settings | {"version": 1}))


def test_damage_to_either_file_is_refused_before_faiss_reads_it(tmp_path, monkeypatch):
    store = store_of(tmp_path, database := clustered(200, 16))
    assert not index_is_damaged(store)
    lists = index(tmp_path).index
    settings = lists.with_suffix(".json")
    monkeypatch.delattr(faiss, "read_index")
    content, values = lists.read_bytes(), json.loads(settings.read_text())
    flipped = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in range(0, len(content), 499)]
    changes = {"probes": values["probes"] + 1}, {"candidates": 65}, {"recall": 0.5}, {"checksum": None}
    damages = [(lists, damaged) for damaged in (b"", content[:300], content + b"\0", *flipped)]
    damages += [(settings, b"{"), *((settings, json.dumps(values | change).encode()) for change in changes)]
    for file, damaged in damages:
        sound = file.read_bytes()
        file.write_bytes(damaged)
        assert index_is_damaged(store)
        with pytest.raises(UserError, match=f"{lists.name} is damaged"):
            searcher(store)
        assert searcher(store, exact=True)(database[7:8], 1)[1].item() == 7
        file.write_bytes(sound)
        assert not index_is_damaged(store)
    lists.unlink()
    assert index_is_damaged(store)


def test_an_index_from_a_later_release_is_refused_but_not_called_damaged(tmp_path):
    store = store_of(tmp_path, clustered(200, 16))
    settings = index(tmp_path).index.with_suffix(".json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"version": 3}))
    with pytest.raises(UserError, match="newer"):
        searcher(store)
    assert not index_is_damaged(store)


def test_any_blank_page_in_an_index_without_a_checksum_is_refused(tmp_path):
    store = store_of(tmp_path, clustered(300, 256))
    as_version_1(file := index(tmp_path).index)
    assert not index_is_damaged(store)
    content = file.read_bytes()
    for at in range(0, len(content) - 4096, 4096):
        file.write_bytes(content[:at] + bytes(4096) + content[at + 4096 :])
        assert index_is_damaged(store), at


@pytest.mark.parametrize(("count", "dim", "zeros"), [(200, 16, 240), (1, 2100, 0), (3, 2100, 0), (40, 1025, 0)])
def test_an_index_without_a_checksum_may_hold_blank_pages_of_its_own(tmp_path, count, dim, zeros):
    store = store_of(tmp_path, database := np.pad(clustered(count, dim), ((0, 0), (0, zeros))))
    as_version_1(file := index(tmp_path).index)
    assert bytes(4096) in file.read_bytes()
    assert read_index(store).search(database[-1:], 1)[1].item() == count - 1
