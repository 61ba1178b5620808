"""Look-ups that arrive together share one pass over the descriptors, or one call of the index."""

import numpy as np

from landmark_retrieval.live.exact_scan import ExactScan
from landmark_retrieval.live.gatherer import Gatherer
from landmark_retrieval.ranking.compressed_index import CompressedIndex, searcher

Best = tuple[np.ndarray, np.ndarray]

_FEW_QUERIES, _MOST_REQUESTS = 8, 32


class SharedSearch:
    """Its thread stays until `close`."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._gatherer: Gatherer[np.ndarray, Best] = Gatherer(_together, _MOST_REQUESTS)

    def nearest(self, scan: ExactScan, index: CompressedIndex | None, queries: np.ndarray, k: int, exact: bool) -> Best:
        method = scan if exact or index is None else index
        if len(queries) <= _FEW_QUERIES:
            return self._gatherer.ask((method, k), queries)
        # Many queries would hold up the others, and are faster as a matrix product or on a GPU.
        search = searcher(scan.store, True, self._device, len(queries)) if method is scan else method.search
        return search(queries, k)

    def close(self) -> None:
        self._gatherer.close()


def _together(kind: tuple[ExactScan | CompressedIndex, int], requests: list[np.ndarray]) -> list[Best]:
    method, k = kind
    if isinstance(method, CompressedIndex):
        import faiss

        faiss.omp_set_num_threads(1)  # for this thread only; more would spin on the cores that describe
    ends = np.cumsum([len(queries) for queries in requests])[:-1]
    scores, rows = method.search(np.vstack(requests), k)
    return list(zip(np.split(scores, ends), np.split(rows, ends), strict=True))
