"""Stores of generated descriptors, at sizes that would take days to describe."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from landmark_retrieval.files import STORE_MODEL
from landmark_retrieval.models.fingerprint import read_fingerprint
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.commit import commit, commit_changes
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.manifest import DATA, Manifest
from landmark_retrieval.store.opening import as_writer
from landmark_retrieval.store.reader import Store

ROWS_A_CLUSTER = 100


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def centres_for(rows: int, dim: int, rng: np.random.Generator) -> np.ndarray:
    return unit(rng.standard_normal((max(1, rows // ROWS_A_CLUSTER), dim), np.float32))


def draw(centres: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A random centre plus noise of the same length: the cosine within a cluster is 0.5, and 0 between them."""
    noise = unit(rng.standard_normal((count, centres.shape[1]), np.float32))
    return unit(centres[rng.integers(len(centres), size=count)] + noise)


def draw_many(centres: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One row at a time, in bounded memory."""
    return chain.from_iterable(draw(centres, min(10_000, count - start), rng) for start in range(0, count, 10_000))


def row_name(row: int) -> str:
    return f"{row // 1000:04}/{row:016x}.jpg"


def write_store(path: Path, dim: int, rows: Iterable[np.ndarray], root: Path, model: Path | None = None) -> None:
    """A new store of rows that have no files. With a `model` folder of that `dim`, it takes photos too."""
    (path / DATA).mkdir(parents=True)
    fingerprint = read_fingerprint(shutil.copytree(model, path / STORE_MODEL)) if model else None
    empty = Store(path, Manifest(dim, str(root), as_stored=False, model=fingerprint))
    commit(empty, _described(empty, ((row_name(at), row) for at, row in enumerate(rows))), root)


def change_store(store: Store, added: Iterable[tuple[str, np.ndarray]], removed: Iterable[str] = ()) -> Store:
    """Add named rows and remove others, in one commit. The index gets no upkeep."""
    with as_writer(store.path, 60):
        commit_changes(store := store.latest(), _described(store, added), removed, [])
    return store.latest()


def _described(store: Store, rows: Iterable[tuple[str, np.ndarray]]) -> Catalogue:
    earlier = [*store.manifest.shards, *(file.name for file in store.path.glob(f"{DATA}/*.f32"))]
    write_shard(store.path / DATA, ((Entry(name, (1, 1), (0, 0, 0), 0, "float32"), row) for name, row in rows))
    return Catalogue().updated(*read_journals(store.path / DATA, earlier))
