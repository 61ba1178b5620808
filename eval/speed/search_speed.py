"""Opening, exact search and the compressed index on generated, clustered descriptors, beside faiss's flat index.

python -m eval.speed.search_speed [--rows 1000000]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np

from eval.harness import record, side_by_side
from landmark_retrieval import index, open_store
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.commit import commit
from landmark_retrieval.store.journal import Entry, read_journals, write_shard
from landmark_retrieval.store.reader import DATA, Manifest, Store

DIM, ROWS_A_CLUSTER, QUERIES, ALONE, TOP = 512, 100, 200, 5, 10


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def draw(centres: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A random centre plus noise of the same length: the cosine within a cluster is 0.5, and 0 between them."""
    noise = unit(rng.standard_normal((count, DIM), np.float32))
    return unit(centres[rng.integers(len(centres), size=count)] + noise)


def write_store(path: Path, centres: np.ndarray, count: int, rng: np.random.Generator) -> None:
    def described() -> Iterator[tuple[Entry, np.ndarray]]:
        for start in range(0, count, 10_000):
            for row, descriptor in enumerate(draw(centres, min(10_000, count - start), rng), start):
                yield Entry(f"{row // 1000:04}/{row:016x}.jpg", (1, 1), (0, 0, 0), 0, "float32"), descriptor

    (path / DATA).mkdir()
    write_shard(path / DATA, described())
    empty = Store(path, Manifest(DIM, str(path), as_stored=False))
    commit(empty, Catalogue().updated(*read_journals(path / DATA, [])), path)


def recall(found: np.ndarray, truth: np.ndarray) -> float:
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


def measure(path: Path, queries: np.ndarray) -> dict:
    opening = side_by_side({"open": lambda: open_store(path)})["open"]
    start = time.perf_counter()
    built = index(path)
    building = time.perf_counter() - start
    store, flat = open_store(path), faiss.IndexFlatIP(DIM)
    flat.add(store.descriptors[:])
    searches = {"faiss_flat": flat.search, "exact": searcher(store, exact=True), "compressed": searcher(store)}
    found = {name: search(queries, TOP)[1] for name, search in searches.items()}
    together = side_by_side({name: lambda s=s: s(queries, TOP) for name, s in searches.items()})
    alone = side_by_side(
        {name: lambda s=s: [s(query[None], TOP) for query in queries[:ALONE]] for name, s in searches.items()}
    )
    return {
        "open_seconds": opening,
        "index_seconds": building,
        "index_megabytes": built.bytes / 1e6,
        "ms_a_query_alone": {name: 1000 * seconds / ALONE for name, seconds in alone.items()},
        f"ms_a_query_in_{QUERIES}": {name: 1000 * seconds / QUERIES for name, seconds in together.items()},
        "recall_at_10": {name: recall(found[name], found["faiss_flat"]) for name in ("exact", "compressed")},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    centres = unit(rng.standard_normal((rows // ROWS_A_CLUSTER, DIM), np.float32))
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder), centres, rows, rng)
        result = measure(Path(folder), draw(centres, QUERIES, rng))
    record("search_speed", {"rows": rows, "dim": DIM, "clusters": len(centres), **result})
