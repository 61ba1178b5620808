"""Search through a compressed index, which proposes candidates that are then scored exactly from the store.

The index goes by serial numbers, so it outlives changes. Photos that have gone are masked, and those that came after
its last segment are all compared.
"""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.ranking import index_files
from landmark_retrieval.ranking.exact_search import top_k
from landmark_retrieval.ranking.gpu_choice import choose_gpu
from landmark_retrieval.ranking.index_files import SegmentFile
from landmark_retrieval.ranking.index_segment import Segment, best_of
from landmark_retrieval.store.reader import Store
from landmark_retrieval.store.shards import Rows

Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""From (Q, D) queries and k to their scores and indices, as `top_k` gives them."""

_MOST_COPIED = 2048


class CompressedIndex:
    """The segments of a store's index, as they apply to one revision of the store. Threads may share it."""

    def __init__(self, store: Store, segments: Mapping[SegmentFile, Segment]) -> None:
        self.store, self.segments = store, segments
        held, end = store.holds_serial(), max(file.end for file in segments)
        self._allowed = np.packbits(held, bitorder="little")
        self._newest = np.sort(store.amended.positions_of(end + np.flatnonzero(held[end:])))
        self._newest_rows = Rows(store.shards, store.records(self._newest))

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        k = min(k, len(self.store))
        proposed = np.hstack([segment.propose(queries, k, self._allowed) for segment in self.segments.values()])
        rows = np.hstack([self.store.amended.positions_of(proposed), self._best_of_newest(queries, k)])
        short = (proposed >= 0).sum(axis=1) < min(k, len(self.store) - len(self._newest))
        scores, indices = best_of(self.store, queries, rows, k)
        if short.any():
            scores[short], indices[short] = top_k(queries[short], self.store.blocks(), k)
        return scores, indices

    def _best_of_newest(self, queries: np.ndarray, k: int) -> np.ndarray:
        if not len(self._newest):
            return np.empty((len(queries), 0), np.int64)
        blocks = [self._newest_copy] if len(self._newest) <= _MOST_COPIED else self._newest_rows.blocks(True)
        return self._newest[top_k(queries, blocks, k)[1]]

    @cached_property
    def _newest_copy(self) -> np.ndarray:
        """They lie in many small shards, and gathering them takes longer than comparing them."""
        return np.array(self._newest_rows)


def searcher(store: Store, exact: bool = False, device: str = "cpu", total: int = 1) -> Search:
    """Search through the store's index if it has one, and otherwise exactly.

    Exact search runs on `device` if that pays for the `total` number of queries that are to come.
    """
    if not exact and (index := read_index(store)):
        return index.search
    if not exact and index_files.was_indexed(store) and not index_files.read_listing(store):
        progress.say("The index is of other contents than the store's, so the search is exact. Run `index` again.")

    def search(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        gpu = choose_gpu(device, total, len(store) * store.manifest.dim, at_once=len(queries))
        return (gpu.top_k if gpu else top_k)(queries, store.blocks(keep_mapped=True), k)

    return search


def read_index(store: Store, earlier: CompressedIndex | None = None) -> CompressedIndex | None:
    """The store's index, if it has one. A damaged one is refused. Segments that `earlier` has are not read again."""
    segments = index_files.read_segments(store, earlier.segments if earlier else {})
    return CompressedIndex(store, segments) if segments else None
