"""Exact search for a few queries, in the order in which the descriptors lie on disk.

After many small commits that is far from the order of names, and gathering the rows would take several times as long
as comparing them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from landmark_retrieval.ranking.exact_search import best_indices
from landmark_retrieval.store.reader import Store
from landmark_retrieval.threads import cores, threaded_map

_PIECE_VALUES = 1 << 20


class _Piece(NamedTuple):
    """Ascending `rows` of one shard, and their photos' `positions` in the store."""

    shard: int
    rows: np.ndarray
    checksums: np.ndarray
    positions: np.ndarray


class ExactScan:
    """Threads may share it."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """As `top_k`."""
        scores = np.empty((len(queries), len(self.store)), np.float32)

        def compare(pieces: list[_Piece]) -> None:
            for shard, rows, checksums, positions in pieces:
                span = self.store.shards.mapped[shard].span(rows, checksums)
                with np.errstate(all="ignore"):  # the rows of removed photos lie between, and are not checked
                    scores[:, positions] = np.vecdot(span[:, None], queries)[rows - rows[0]].T

        workers = min(cores(), len(self.store) * self.store.manifest.dim // _PIECE_VALUES)
        if workers > 1:
            list(threaded_map(compare, (self._pieces[at::workers] for at in range(workers)), workers, workers))
        else:
            compare(self._pieces)
        best = np.stack([best_indices(each, k) for each in scores])
        return np.take_along_axis(scores, best, 1), best

    @cached_property
    def _pieces(self) -> list[_Piece]:
        shard, row, checksum = (self.store.catalogue.records[key] for key in ("shard", "row", "row_checksum"))
        order, step = np.lexsort((row, shard)), max(1, _PIECE_VALUES // self.store.manifest.dim)
        ends = np.union1d(1 + np.flatnonzero(np.diff(shard[order])), np.arange(step, len(order), step))
        return [_Piece(int(shard[at[0]]), row[at], checksum[at], at) for at in np.split(order, ends)]
