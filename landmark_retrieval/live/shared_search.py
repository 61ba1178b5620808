"""Look-ups that arrive together share one pass over the descriptors, or one call of the index."""

from typing import NamedTuple

import numpy as np

from landmark_retrieval.live.gatherer import Gatherer
from landmark_retrieval.ranking.compressed_index import CompressedIndex, searcher
from landmark_retrieval.store.reader import Store

Best = tuple[np.ndarray, np.ndarray]

_FEW_QUERIES, _MOST_REQUESTS = 8, 32


class _Kind(NamedTuple):
    """What look-ups must have in common to be done together. Without a `compressed` index they are exact."""

    store: Store
    compressed: CompressedIndex | None
    k: int


class SharedSearch:
    """Its thread stays until `close`."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._gatherer: Gatherer[np.ndarray, Best] = Gatherer(self._together, _MOST_REQUESTS)

    def nearest(self, store: Store, index: CompressedIndex | None, queries: np.ndarray, k: int, exact: bool) -> Best:
        kind = _Kind(store, None if exact else index, k)
        # Many queries make a pass worth while by themselves, and would hold up the others.
        return self._search(kind, queries) if len(queries) > _FEW_QUERIES else self._gatherer.ask(kind, queries)

    def close(self) -> None:
        self._gatherer.close()

    def _together(self, kind: _Kind, requests: list[np.ndarray]) -> list[Best]:
        if kind.compressed is not None:
            import faiss

            faiss.omp_set_num_threads(1)  # for this thread only; more would spin on the cores that describe
        ends = np.cumsum([len(queries) for queries in requests])[:-1]
        scores, rows = self._search(kind, np.vstack(requests))
        return list(zip(np.split(scores, ends), np.split(rows, ends), strict=True))

    def _search(self, kind: _Kind, queries: np.ndarray) -> Best:
        if kind.compressed is None:
            return searcher(kind.store, True, self._device, len(queries))(queries, kind.k)
        return kind.compressed.search(queries, kind.k)
