"""A compressed index that proposes candidates, which are then scored exactly from the store."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import NewerFormat
from landmark_retrieval.ranking import index_files
from landmark_retrieval.ranking.exact_search import top_k
from landmark_retrieval.ranking.gpu_choice import choose_gpu
from landmark_retrieval.store.reader import Store

Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""From (Q, D) queries and k to their scores and indices, as `top_k` gives them."""

_TARGET_RECALL, _TUNING_QUERIES, _TUNING_K = 0.98, 500, 11  # ten neighbours, and the query's own row
_LONGEST, _PROJECTED = 2048, 1024
_ROUNDS, _MOST_CANDIDATES = 10, 4096


@dataclass(frozen=True)
class CompressedIndex:
    """Inverted lists of 2 bits a value, and the `IndexSettings` that they are searched with."""

    store: Store
    lists: Any
    probes: int
    candidates: int
    recall: float = 0.0

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        import faiss

        k = min(k, len(self.store))
        # The settings were tuned for ten results; a longer list reaches further from the query.
        probes = round(self.probes * math.sqrt(max(1, k / _TUNING_K)))
        count = min(self.candidates + 4 * max(0, k - _TUNING_K), len(self.store))
        inverted = faiss.extract_index_ivf(self.lists)
        inverted.nprobe = min(probes, inverted.nlist)  # with more, faiss's fast scan gives every row one score
        proposed = np.sort(self.lists.search(queries, count)[1])
        scores, indices = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        short = (proposed >= 0).sum(axis=1) < k
        for at in np.flatnonzero(~short):
            rows = proposed[at][proposed[at] >= 0]
            exact = self.store.rows(rows) @ queries[at]
            order = np.argsort(-exact, kind="stable")[:k]
            scores[at], indices[at] = exact[order], rows[order]
        if short.any():
            scores[short], indices[short] = top_k(queries[short], self.store.blocks(), k)
        return scores, indices


def searcher(store: Store, exact: bool = False, device: str = "cpu", total: int = 1) -> Search:
    """Search through the store's index if it has a current one, and otherwise exactly.

    Exact search runs on `device` if that pays for the `total` number of queries that are to come.
    """
    if not exact and (index := read_index(store)):
        return index.search
    if not exact and index_files.was_indexed(store):
        progress.say("The store has changed since it was indexed, so the search is exact. Run `index` again.")

    def search(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        gpu = choose_gpu(device, total, len(store) * store.manifest.dim, at_once=len(queries))
        return (gpu.top_k if gpu else top_k)(queries, store.blocks(keep_mapped=True), k)

    return search


def read_index(store: Store) -> CompressedIndex | None:
    """The index of exactly these contents, if there is one. A damaged one is refused."""
    if not index_files.has_index(store):
        return None
    settings = index_files.checked_settings(store)
    return CompressedIndex(store, index_files.read_lists(store), settings.probes, settings.candidates, settings.recall)


def index_is_damaged(store: Store) -> bool:
    """Whether these contents have an index that needs building again. One from a later release does not."""
    if not index_files.has_index(store):
        return False
    try:
        index_files.checked_settings(store)
    except UserError as error:
        return not isinstance(error, NewerFormat)
    return False


def write_index(index: CompressedIndex) -> None:
    settings = index_files.IndexSettings(index.probes, index.candidates, index.recall)
    index_files.write_index_files(index.store, index.lists, settings)


def build_index(store: Store) -> CompressedIndex:
    """Train on a seeded sample, add every descriptor, and find the cheapest search that is accurate enough."""
    rng = np.random.default_rng(0)
    lists = _train(store, rng)
    with progress.bar("Indexing", len(store)) as advance:
        for block in store.blocks():
            lists.add(block)
            advance(len(block))
    return _tune(CompressedIndex(store, lists, probes=4, candidates=64), _sample(store, _TUNING_QUERIES, rng))


def _sample(store: Store, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(len(store), min(count, len(store)), replace=False))


def _train(store: Store, rng: np.random.Generator) -> Any:
    import faiss

    count = max(1, min(round(2 * math.sqrt(len(store))), len(store) // 64))
    projection = _projection(store, rng)
    dim = store.manifest.dim if projection is None else len(projection)

    def sample(size: int) -> np.ndarray:
        rows = _sample(store, size, rng)
        parts = (store.rows(rows[at : at + 512]) for at in range(0, len(rows), 512))
        return np.vstack([part if projection is None else part @ projection.T for part in parts])

    kmeans = faiss.Kmeans(dim, count, niter=1, spherical=True, min_points_per_centroid=1)
    with progress.bar("Clustering", _ROUNDS) as advance:
        # On one fixed sample, each descriptor holds on to the list that it helped to place, and groups stay split.
        for _ in range(_ROUNDS):
            kmeans.train(sample(40 * count), init_centroids=kmeans.centroids)
            advance(1)
    lists: Any = faiss.index_factory(dim, f"IVF{count},PQ{dim // 2}x4fsr", faiss.METRIC_INNER_PRODUCT)
    lists.quantizer.add(kmeans.centroids)
    lists.pq.cp.min_points_per_centroid = 1  # or a small store gets warnings
    examples = sample(4096)
    lists.train(np.resize(examples, (max(len(examples), 16), dim)))  # a 4-bit code needs 16 of them
    if projection is None:
        return lists
    transform = faiss.LinearTransform(store.manifest.dim, dim, False)
    faiss.copy_array_to_vector(projection.ravel(), transform.A)
    transform.is_trained = True
    return faiss.IndexPreTransform(transform, lists)


def _projection(store: Store, rng: np.random.Generator) -> np.ndarray | None:
    """A (d, D) map for descriptors that are too long, onto their main directions, or of odd length."""
    dim = store.manifest.dim
    if dim <= _LONGEST:
        return np.eye(dim + 1, dim, dtype=np.float32) if dim % 2 else None
    import torch

    from landmark_retrieval.models.pca import principal_components

    # With the origin among them, the directions also span what the rows have in common.
    sample = torch.from_numpy(np.pad(store.rows(_sample(store, 2 * _PROJECTED, rng)), ((0, 1), (0, 0))))
    directions = principal_components(sample, min(_PROJECTED, len(sample) - 1), sample.device)[1].numpy()
    return np.pad(directions, ((0, len(directions) % 2), (0, 0)))


def _tune(index: CompressedIndex, rows: np.ndarray) -> CompressedIndex:
    """Double the probes or the candidates, whichever helps more, until the recall is reached."""
    import faiss

    queries = index.store.rows(rows)
    measured = partial(_measured, queries=queries, truth=top_k(queries, index.store.blocks(), _TUNING_K)[0])
    most_probes = faiss.extract_index_ivf(index.lists).nlist
    index = measured(index)
    while index.recall < _TARGET_RECALL:
        steps = [replace(index, probes=2 * index.probes)] if index.probes < most_probes else []
        if index.candidates < _MOST_CANDIDATES:
            steps.append(replace(index, candidates=2 * index.candidates))
        if not steps:
            break
        index = max(map(measured, steps), key=lambda step: step.recall)
    return index


def _measured(index: CompressedIndex, queries: np.ndarray, truth: np.ndarray) -> CompressedIndex:
    """Compared by score, so that one duplicate is as good as another; each query's own row does not count."""
    scores = index.search(queries, _TUNING_K)[0]
    found = (scores >= truth[:, -1:] - 1e-5)[:, 1:]
    return replace(index, recall=float(found.mean()) if found.size else 1.0)
