import numpy as np
import pytest

from landmark_retrieval import UserError, index, open_store
from landmark_retrieval.ranking.compressed_index import read_index, searcher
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


def test_a_damaged_index_is_named_and_exact_search_still_works(tmp_path):
    store = store_of(tmp_path, database := clustered(200, 16))
    file = index(tmp_path).index
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(UserError, match="damaged"):
        searcher(store)
    assert searcher(store, exact=True)(database[7:8], 1)[1].item() == 7
