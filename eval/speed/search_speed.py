"""Opening, exact search and the compressed index on generated, clustered descriptors, beside faiss's flat index.

python -m eval.speed.search_speed [--rows 1000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np

from eval.harness import record, side_by_side
from eval.inputs.generated_stores import centres_for, draw, draw_many, write_store
from landmark_retrieval import index, open_store
from landmark_retrieval.ranking.compressed_index import searcher

DIM, QUERIES, ALONE, TOP = 512, 200, 5, 10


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
    centres = centres_for(rows, DIM, rng)
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder), DIM, draw_many(centres, rows, rng), Path(folder))
        result = measure(Path(folder), draw(centres, QUERIES, rng))
    record("search_speed", {"rows": rows, "dim": DIM, "clusters": len(centres), **result})
