"""Small commits, against a dictionary that is changed in the same way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval import open_store
from landmark_retrieval.store import commit, reader
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.manifest import Manifest

NAMES = [f"{folder}{number}" for folder in ("a/", "a0", "é/") for number in range(10)]
SOME_NAMES = st.sets(st.sampled_from(NAMES), max_size=4)


def described(path, values):
    """Each photo's descriptor and size hold its value."""
    (path / "data").mkdir(exist_ok=True)
    entries = ((Entry(name, (value, 1), (0, 0, 0), 0, "float32"), [value, 0]) for name, value in values.items())
    write_shard(path / "data", entries)
    return Catalogue().updated(*read_journals(path / "data", []))


def store_of(path, values):
    commit.commit(reader.Store(path, Manifest(2, "/", as_stored=False)), described(path, values), path)
    return open_store(path)


def assert_holds(store, values):
    names, rows = sorted(values), np.arange(len(values))
    expected = [values[name] for name in names]
    assert [store.name(row) for row in rows] == names and store.name(-1) == names[-1]
    assert [store.position(name) for name in NAMES] == [names.index(n) if n in values else None for n in NAMES]
    assert store.amended.names_from("a/") == [name for name in names if name.startswith("a/")]
    assert store.rows(rows)[:, 0].tolist() == store.descriptors[:, 0].tolist() == store.sizes[:, 0].tolist() == expected
    serials = store.records(rows)["serial"]
    assert store.names == names and store.amended.positions_of(serials).tolist() == rows.tolist()
    assert np.flatnonzero(store.holds_serial()).tolist() == sorted(serials)
    for row in len(names), -len(names) - 1:
        with pytest.raises(IndexError):
            store.rows(row)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(SOME_NAMES, SOME_NAMES), min_size=3, max_size=10))
def test_any_run_of_changes_reads_back_and_leaves_earlier_readers_alone(tmp_path_factory, steps):
    path, values = tmp_path_factory.mktemp("store"), dict.fromkeys([*NAMES[::2], "stays"], 0)
    history = [(store_of(path, values), values)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commit, "_MOST_CHANGED_SHARE", 1)
        patch.setattr(commit, "_MOST_SHARDS", 12)
        for step, (added, removed) in enumerate(steps, 1):
            new = {name: 100 * step + NAMES.index(name) for name in sorted(added)}
            commit.commit_changes(history[-1][0], described(path, new), removed, [])
            values = {name: value for name, value in values.items() if name not in removed} | new
            history.append((history[-1][0].latest(), values))
    for store, expected in [*history, (open_store(path), values)]:
        assert_holds(store, expected)
    manifest = open_store(path).manifest
    needed = {manifest.catalogue, manifest.amendment, *manifest.shards} - {None}
    assert {file.name for file in path.glob("data/*")} == needed


def test_a_small_commit_neither_writes_nor_reads_the_whole_catalogue(tmp_path, monkeypatch):
    store = store_of(tmp_path, {f"{number:03}": number for number in range(200)})
    monkeypatch.delattr(reader, "read_base")
    commit.commit_changes(store, described(tmp_path, {"100a": 7}), ["003"], [])
    store = store.latest()
    commit.commit(store, store.catalogue.take(np.arange(1, 200)), tmp_path)  # as `extract` commits
    latest = store.latest()
    assert (len(latest), latest.position("100a"), latest.rows(99).tolist()) == (199, 99, [7, 0])
    assert "merged" not in vars(latest.amended)
