import json

import faiss
import numpy as np
import pytest

from landmark_retrieval import UserError, index, open_store
from landmark_retrieval.ranking import index_upkeep
from landmark_retrieval.ranking.compressed_index import read_index, searcher
from landmark_retrieval.ranking.index_upkeep import keep_index_up
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.commit import commit, commit_changes
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.reader import Manifest, Store


def clustered(count, dim, seed=0):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(1 + count // 30, dim))[rng.integers(1 + count // 30, size=count)]
    vectors += 0.7 * rng.normal(size=vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def described(path, vectors, suffix=""):
    (path / "data").mkdir(exist_ok=True)
    entries = (Entry(f"{row:06}{suffix}", (1, 1), (0, 0, 0), 0, "float32") for row in range(len(vectors)))
    write_shard(path / "data", zip(entries, vectors, strict=True))
    return Catalogue().updated(*read_journals(path / "data", []))


def store_of(path, vectors):
    commit(Store(path, Manifest(vectors.shape[1], "/", as_stored=False)), described(path, vectors), path)
    return open_store(path)


def changed(store, vectors=(), suffix="+", removed=()):
    commit_changes(store, described(store.path, vectors, suffix), removed, [])
    return store.latest()


def recall(store, queries):
    best = np.argsort(-queries @ store.descriptors[:].T)[:, :10]
    return (read_index(store).search(queries, 10)[1][:, :, None] == best[:, None]).any(axis=2).mean()


def index_is_damaged(store):
    try:
        read_index(store)
    except UserError as error:
        return "is damaged" in str(error)
    return False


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


def test_an_index_of_other_contents_is_never_used_and_is_then_replaced(tmp_path, capsys):
    store_of(tmp_path, database := clustered(2000, 16))
    index(tmp_path)
    other = store_of(tmp_path, database[::-1])  # the same names, count and vectors, in other rows
    assert searcher(other)(database[:3], 1)[1].ravel().tolist() == [1999, 1998, 1997]
    assert "Run `index` again" in capsys.readouterr().err
    assert list(tmp_path.glob("index/*.faiss")) != [built := index(tmp_path).index]
    assert list(tmp_path.glob("index/*.faiss")) == [built]


def as_version_1(file):
    (listing,) = file.parent.glob("*.json")
    content = json.loads(listing.read_text())
    settings = {key: content["segments"][0][key] for key in ("probes", "candidates", "recall")}
    listing.write_text(json.dumps({"format": content["format"], "version": 1, **settings}))
    return file.rename(listing.with_suffix(".faiss"))


def test_damage_to_either_file_is_refused_before_faiss_reads_it(tmp_path, monkeypatch):
    store = store_of(tmp_path, database := clustered(200, 16))
    assert not index_is_damaged(store)
    lists = index(tmp_path).index
    (settings,) = tmp_path.glob("index/*.json")
    content, values = lists.read_bytes(), json.loads(settings.read_text())
    flipped = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in range(0, len(content), 499)]
    changes = {"probes": 99}, {"candidates": 65}, {"recall": 0.5}, {"checksum": None}, {"end": 199}, {"photos": 1}
    changes = [{"segments": [values["segments"][0] | change]} for change in changes] + [{"segments": []}]
    damages = [(lists, damaged) for damaged in (b"", content[:300], content + b"\0", *flipped)]
    damages += [(settings, b"{"), *((settings, json.dumps(values | change).encode()) for change in changes)]
    for file, damaged in damages:
        sound = file.read_bytes()
        file.write_bytes(damaged)
        with monkeypatch.context() as patch, pytest.raises(UserError, match=f"{file.name} is damaged"):
            patch.delattr(faiss, "read_index")
            searcher(store)
        assert searcher(store, exact=True)(database[7:8], 1)[1].item() == 7
        file.write_bytes(sound)
        assert not index_is_damaged(store)
    lists.unlink()
    assert index_is_damaged(store)


def test_an_index_from_a_later_release_is_refused_and_not_built_again(tmp_path):
    store = store_of(tmp_path, clustered(200, 16))
    (settings,) = index(tmp_path).index.parent.glob("*.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"version": 4}))
    keep_index_up(store, repair=True)
    with pytest.raises(UserError, match="newer"):
        searcher(store)


def test_any_blank_page_in_an_index_without_a_checksum_is_refused(tmp_path):
    store = store_of(tmp_path, clustered(300, 256))
    file = as_version_1(index(tmp_path).index)
    assert not index_is_damaged(store)
    content = file.read_bytes()
    for at in range(0, len(content) - 4096, 4096):
        file.write_bytes(content[:at] + bytes(4096) + content[at + 4096 :])
        assert index_is_damaged(store), at


@pytest.mark.parametrize(("count", "dim", "zeros"), [(200, 16, 240), (1, 2100, 0), (3, 2100, 0), (40, 1025, 0)])
def test_an_index_without_a_checksum_may_hold_blank_pages_of_its_own(tmp_path, count, dim, zeros):
    store = store_of(tmp_path, database := np.pad(clustered(count, dim), ((0, 0), (0, zeros))))
    file = as_version_1(index(tmp_path).index)
    assert bytes(4096) in file.read_bytes()
    assert read_index(store).search(database[-1:], 1)[1].item() == count - 1


@pytest.mark.parametrize("dim", [16, 33])  # the odd one has a transform in front of its lists
def test_new_rows_are_found_at_once_and_removed_ones_never_take_a_place(tmp_path, dim, monkeypatch):
    store = store_of(tmp_path, database := clustered(3000, dim))
    built, query = index(tmp_path).index, database[:1]
    nearest = np.argsort(-database @ query[0])
    store = changed(store, new := clustered(20, dim, seed=1), removed=[store.name(row) for row in nearest[:70]])
    keep_index_up(store)
    assert list(tmp_path.glob("index/*.faiss")) == [built]
    monkeypatch.setattr(Store, "blocks", lambda *_: pytest.fail("the search was exact"))
    search = read_index(store).search
    assert [store.name(row) for row in search(new, 1)[1].ravel()] == [f"{row:06}+" for row in range(20)]
    assert not {store.name(row) for row in search(query, 10)[1][0]} & {f"{row:06}" for row in nearest[:70]}
    assert recall(store, database[-50:]) >= 0.95


def test_many_rows_of_another_kind_get_a_segment_and_later_a_rebuild(tmp_path, monkeypatch):
    monkeypatch.setattr(index_upkeep, "_LEAST_CHANGES", 100)
    old, (queries, new) = clustered(4000, 32), np.split(np.abs(clustered(450, 32, seed=1)), [50])
    store, built = store_of(tmp_path, old), index(tmp_path).index
    keep_index_up(store := changed(store, new, removed=store.names[::10]))
    assert [file.photos for file in read_index(store).segments] == [4000, 400] and built.exists()
    assert recall(store, queries) >= 0.95 and recall(store, old[:50]) >= 0.95
    keep_index_up(store := changed(store, removed=store.names[-500:]))
    assert [file.photos for file in read_index(store).segments] == [3500]
    assert len(list(tmp_path.glob("index/*.faiss"))) == 1 and recall(store, queries) >= 0.9


def test_a_store_held_open_does_not_lose_photos_to_a_later_index(tmp_path):
    store = store_of(tmp_path, database := clustered(200, 16))
    changed(store, removed=["000007"])
    index(tmp_path)
    assert searcher(store)(database[7:8], 1)[1].item() == 7
