"""A segment of the compressed index: inverted lists over a run of serial numbers. It never changes once built."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.ranking.exact_search import top_k
from landmark_retrieval.store.reader import Store
from landmark_retrieval.store.shards import Rows

_TARGET_RECALL, _TUNING_QUERIES, _TUNING_K = 0.98, 500, 11  # ten neighbours, and the query's own row
_LONGEST, _PROJECTED = 2048, 1024
_ROUNDS, _MOST_CANDIDATES = 10, 4096
_VALUES_AT_ONCE = 3 << 20


@dataclass(frozen=True)
class Segment:
    """A faiss index of 2 bits a value, whose ids are serial numbers. A query reads `probes` of its lists.

    `recall` is the share of the true ten nearest among the best `candidates`, for a sample of its own photos.
    """

    lists: Any
    probes: int
    candidates: int
    recall: float = 0.0

    def propose(self, queries: np.ndarray, k: int, allowed: np.ndarray | None = None) -> np.ndarray:
        """Each query's candidates for its best `k`, padded with −1. `allowed` has a bit for each serial number."""
        import faiss

        # The settings were tuned for ten results; a longer list reaches further from the query.
        probes = round(self.probes * math.sqrt(max(1, k / _TUNING_K)))
        count = min(self.candidates + 4 * max(0, k - _TUNING_K), self.lists.ntotal)
        settings: dict[str, Any] = {"nprobe": min(probes, self.list_count)}  # with more, every row gets one score
        if allowed is not None:
            settings["sel"] = faiss.IDSelectorBitmap(len(allowed), faiss.swig_ptr(allowed))
        return self.lists.search(queries, count, params=faiss.SearchParametersIVF(**settings))[1]

    @property
    def list_count(self) -> int:
        import faiss

        return faiss.extract_index_ivf(self.lists).nlist


def best_of(store: Store, queries: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """As `top_k`, but each query is compared with its own (Q, C) `rows`. A row of −1 stands for none, and scores −∞."""
    rows, scores = np.sort(rows), np.empty(rows.shape, np.float32)
    step = max(1, _VALUES_AT_ONCE // (rows.shape[1] * queries.shape[1]))
    for group in (slice(at, at + step) for at in range(0, len(rows), step)):
        scores[group] = np.vecdot(store.rows(rows[group]), queries[group, None])
    scores[rows < 0] = -np.inf
    order = np.argsort(-scores, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1)


def build_segment(store: Store, positions: np.ndarray) -> Segment:
    """Train on a seeded sample of the photos at `positions`, add all, and find the cheapest accurate search."""
    records, rng = store.records(positions), np.random.default_rng(0)
    rows = Rows(store.shards, records)
    lists, start = _train(rows, rng), 0
    with progress.bar("Indexing", len(rows)) as advance:
        for block in rows.blocks():
            lists.add_with_ids(block, records["serial"][start : start + len(block)])
            start += len(block)
            advance(len(block))
    queries = rows[_sample(rows, _TUNING_QUERIES, rng)]
    return _tune(Segment(lists, probes=4, candidates=64), store, queries, top_k(queries, rows.blocks(), _TUNING_K)[0])


def _sample(rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(len(rows), min(count, len(rows)), replace=False))


def _train(rows: Rows, rng: np.random.Generator) -> Any:
    import faiss

    count = max(1, min(round(2 * math.sqrt(len(rows))), len(rows) // 64))
    projection = _projection(rows, rng)
    dim = rows.shape[1] if projection is None else len(projection)

    def sample(size: int) -> np.ndarray:
        chosen = _sample(rows, size, rng)
        parts = (rows[chosen[at : at + 512]] for at in range(0, len(chosen), 512))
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
    transform = faiss.LinearTransform(rows.shape[1], dim, False)
    faiss.copy_array_to_vector(projection.ravel(), transform.A)
    transform.is_trained = True
    return faiss.IndexPreTransform(transform, lists)


def _projection(rows: Rows, rng: np.random.Generator) -> np.ndarray | None:
    """A (d, D) map for descriptors that are too long, onto their main directions, or of odd length."""
    dim = rows.shape[1]
    if dim <= _LONGEST:
        return np.eye(dim + 1, dim, dtype=np.float32) if dim % 2 else None
    import torch

    from landmark_retrieval.models.pca import principal_components

    # With the origin among them, the directions also span what the rows have in common.
    sample = torch.from_numpy(np.pad(rows[_sample(rows, 2 * _PROJECTED, rng)], ((0, 1), (0, 0))))
    directions = principal_components(sample, min(_PROJECTED, len(sample) - 1), sample.device)[1].numpy()
    return np.pad(directions, ((0, len(directions) % 2), (0, 0)))


def _tune(segment: Segment, store: Store, queries: np.ndarray, truth: np.ndarray) -> Segment:
    """Double the probes or the candidates, whichever helps more, until the recall is reached."""
    measured = partial(_measured, store=store, queries=queries, truth=truth)
    segment = measured(segment)
    while segment.recall < _TARGET_RECALL:
        steps = [replace(segment, probes=2 * segment.probes)] if segment.probes < segment.list_count else []
        if segment.candidates < _MOST_CANDIDATES:
            steps.append(replace(segment, candidates=2 * segment.candidates))
        if not steps:
            break
        segment = max(map(measured, steps), key=lambda step: step.recall)
    return segment


def _measured(segment: Segment, store: Store, queries: np.ndarray, truth: np.ndarray) -> Segment:
    """Compared by score, so that one duplicate is as good as another; each query's own row does not count."""
    rows = store.amended.positions_of(segment.propose(queries, _TUNING_K))
    found = (best_of(store, queries, rows, _TUNING_K)[0] >= truth[:, -1:] - 1e-5)[:, 1:]
    return replace(segment, recall=float(found.mean()) if found.size else 1.0)
