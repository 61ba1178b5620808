import struct

import h5py
import numpy as np
import pytest

import landmark_retrieval as lr
from landmark_retrieval import UserError
from landmark_retrieval.hloc import retrieval_pairs

DATABASE, QUERIES = [f"db/{n:02}.jpg" for n in range(12)], [f"query/{n}.jpg" for n in range(4)]
ALL = DATABASE + QUERIES
VECTORS = dict(zip(ALL, np.random.default_rng(0).normal(size=(16, 5)).astype(np.float16), strict=True))


def write(path, vectors):
    with h5py.File(path, "w") as file:
        for name, vector in vectors.items():
            file[f"{name}/global_descriptor"] = vector
    return path


def by_loop(queries, database, count):
    lines = []
    for query in queries:
        scores = {name: VECTORS[query].astype(float) @ VECTORS[name].astype(float) for name in database}
        best = sorted((name for name in database if name != query and scores[name] >= 0), key=scores.get, reverse=True)
        lines += [f"{query} {name}" for name in best[:count]]
    return lines


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    def pairs(count=3, vectors=VECTORS, **options):
        lr.pairs_from_retrieval(write(tmp_path / "all.h5", vectors), tmp_path / "pairs.txt", count, **options)
        return (tmp_path / "pairs.txt").read_text().split("\n")

    monkeypatch.setattr(retrieval_pairs, "_ROWS_AT_ONCE", 5)
    return pairs


@pytest.mark.parametrize(
    ("count", "options", "queries", "database"),
    [
        (3, {}, ALL, ALL),
        (99, {}, ALL, ALL),
        (2, {"query_prefix": "query", "db_prefix": ["db/0", "query/1"]}, QUERIES, [*DATABASE[:10], QUERIES[1]]),
        (2, {"query_list": ALL[::-3], "db_list": ALL[::2]}, ALL[::-3], ALL[::2]),
        (2, {"query_prefix": "query", "query_list": DATABASE}, QUERIES, ALL),
    ],
)
def test_pairs_are_those_of_a_literal_loop(pairs, count, options, queries, database):
    assert pairs(count, **options) == by_loop(queries, database, count)


def test_the_database_may_be_a_colmap_model_in_several_files(pairs, tmp_path):
    first = write(tmp_path / "1.h5", {name: VECTORS[name] for name in DATABASE[:6]} | {DATABASE[6]: np.full(5, 9.0)})
    second = write(tmp_path / "2.h5", {name: VECTORS[name] for name in DATABASE[6:]})
    images = [
        struct.pack("<i7di", n, *[0] * 7, 1) + name.encode() + b"\0" + struct.pack("<Q", n) + bytes(24 * n)
        for n, name in enumerate(DATABASE[2:])
    ]
    (tmp_path / "images.bin").write_bytes(struct.pack("<Q", 10) + b"".join(images))
    found = pairs(query_prefix="query", db_model=tmp_path, db_descriptors=[first, second])
    assert found == by_loop(QUERIES, DATABASE[2:], 3)
    (tmp_path / "images.bin").write_bytes(struct.pack("<Q", 11) + b"".join(images))
    with pytest.raises(UserError, match="binary COLMAP model"):
        pairs(db_model=tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"query_prefix": "night"}, "prefix 'night'"),
        ({"db_list": ["gone.jpg"]}, "no descriptor .*gone.jpg"),
        ({"count": 0}, "num_matched"),
        ({"vectors": VECTORS | {"a b.jpg": np.ones(5)}}, "whitespace"),
        ({"vectors": VECTORS | {"x.jpg": np.full(5, np.nan)}}, "x.jpg is not 5 finite"),
        ({"vectors": {}}, "no global descriptors"),
    ],
)
def test_bad_input_is_refused(pairs, options, words):
    with pytest.raises(UserError, match=words):
        pairs(**options)


def test_files_of_two_models_are_not_paired(pairs, tmp_path):
    with pytest.raises(UserError, match="different models"):
        pairs(db_descriptors=write(tmp_path / "db.h5", {"a.jpg": np.ones(6)}))
