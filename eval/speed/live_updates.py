"""What a change costs in an indexed store of generated descriptors, and the index's recall after many changes.

python -m eval.speed.live_updates [--rows 1000000] [--folder DIR]

The store takes about a minute to make. It is kept in `--folder`, and each measurement changes a copy made of links.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from eval.harness import record
from eval.inputs.generated_stores import centres_for, change_store, draw, draw_many, row_name, unit, write_store
from eval.inputs.store_photos import write_model, write_photos
from landmark_retrieval import LiveStore, Runtime, extract, index, open_store
from landmark_retrieval.ranking.compressed_index import read_index, searcher
from landmark_retrieval.ranking.index_upkeep import keep_index_up
from landmark_retrieval.store.commit import _MOST_CHANGED_SHARE, _MOST_CHANGES
from landmark_retrieval.store.reader import Store

CLUSTERS, ROUNDS, QUERIES, TOP = 3, 20, 200, 10
DIM = 96 * CLUSTERS
RUNTIME = Runtime(device="cpu", precision="float32")


def make_store(folder: Path, centres: np.ndarray, rows: int) -> None:
    write_photos(folder / "photos", 10 * (2 * ROUNDS + 1))
    model = write_model(folder / "photos", folder / "model", CLUSTERS)
    shutil.rmtree(folder / "store", ignore_errors=True)
    write_store(folder / "store", DIM, draw_many(centres, rows, np.random.default_rng(1)), folder / "photos", model)
    index(folder / "store")


@contextmanager
def copy_of(folder: Path) -> Iterator[Path]:
    """A store never writes to a file that it has, so links will do."""
    with tempfile.TemporaryDirectory(dir=folder) as copy:
        yield shutil.copytree(folder / "store", Path(copy, "store"), copy_function=os.link)


def seconds(work: Callable, *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def time_changes(path: Path, photos: list[Path], centres: np.ndarray, rng: np.random.Generator) -> dict:
    """Whole calls, with the describing: the model is so small that ten photos take it some milliseconds."""
    tens, query = (photos[at : at + 10] for at in range(0, len(photos), 10)), draw(centres, 1, rng)
    times: dict[str, list[float]] = {key: [] for key in ("add", "remove", "extract_add", "next_query", "query")}
    with LiveStore(path, runtime=RUNTIME) as live, LiveStore(path, runtime=RUNTIME) as reader:
        reader.search(query)
        for _ in range(ROUNDS):
            times["add"].append(seconds(live.add, added := next(tens)))
            times["next_query"].append(seconds(reader.search, query))
            times["query"].append(seconds(reader.search, query))
            assert reader.search(added[0]).results[0][0].name.endswith(added[0].name)
            times["remove"].append(seconds(live.remove, [live.snapshot().name(row) for row in range(50, 60)]))
            times["extract_add"].append(seconds(extract, next(tens), out=path, add=True, runtime=RUNTIME))
        store = live.snapshot()
        room = int(min(_MOST_CHANGES, _MOST_CHANGED_SHARE * len(store.amended.base.names))) - store.amended.changes
        change_store(store, [], [store.name(row) for row in range(-room, 0)])
        times["add_that_folds"] = [seconds(live.add, next(tens))]
        assert live.snapshot().manifest.amendment is None
        times["next_query_after_folding"] = [seconds(reader.search, query)]
    return {key: {"median": statistics.median(each), "longest": max(each)} for key, each in times.items()}


def recall(store: Store, queries: np.ndarray, truth: np.ndarray) -> dict:
    search = read_index(store).search
    found = search(queries, TOP)[1]
    alone = statistics.median(seconds(search, query[None], TOP) for query in queries[:20])
    return {"recall": float((found[:, :, None] == truth[:, None]).any(axis=2).mean()), "ms_a_query": 1000 * alone}


def truth_of(store: Store, queries: np.ndarray) -> np.ndarray:
    return searcher(store, exact=True)(queries, TOP)[1]


def replace_a_tenth(path: Path, old_queries: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> dict:
    """Random rows go, and as many come whose names lie among the rest. The first of `new` are kept as queries."""
    store, (new_queries, new) = open_store(path), np.split(new, [QUERIES])
    gone = rng.choice(len(store), len(new), replace=False)
    store = change_store(store, zip((f"{row_name(row)}+" for row in gone), new, strict=True), map(row_name, gone))
    truths = np.split(truth_of(store, np.vstack([old_queries, new_queries])), 2)
    result = {"upkeep_seconds": seconds(keep_index_up, store)}
    result["segments"] = [file.photos for file in read_index(store).segments]
    return result | {"old": recall(store, old_queries, truths[0]), "new": recall(store, new_queries, truths[1])}


def of_another_kind(count: int, rng: np.random.Generator) -> np.ndarray:
    """Other clusters, all in one corner of the space: no value is negative, and a few dimensions dominate."""
    spread = np.arange(1, DIM + 1, dtype=np.float32) ** -0.5
    return unit(np.maximum(draw(centres_for(count, DIM, rng), count, rng), 0) * spread)


def measure(folder: Path, rows: int) -> dict:
    centres, rng = centres_for(rows, DIM, np.random.default_rng(0)), np.random.default_rng(2)
    if not any(folder.glob("store/index/*.json")) or len(open_store(folder / "store")) != rows:
        make_store(folder, centres, rows)
    with copy_of(folder) as path:
        times = time_changes(path, sorted(folder.glob("photos/*/*.jpg")), centres, rng)
    store, queries, count = open_store(folder / "store"), draw(centres, QUERIES, rng), QUERIES + rows // 10
    recalls = {"unchanged": {"old": recall(store, queries, truth_of(store, queries))}}
    for kind, new in {"alike": draw(centres, count, rng), "unlike": of_another_kind(count, rng)}.items():
        with copy_of(folder) as path:
            recalls[kind] = replace_a_tenth(path, queries, new, rng)
    return {"rows": rows, "dim": DIM, "seconds": times, "recall_at_10": recalls}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="where the store is kept between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        record("live_updates", measure((given.folder or Path(temporary)).resolve(), given.rows))
