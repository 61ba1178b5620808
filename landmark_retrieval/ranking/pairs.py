"""Pairs of photos worth matching, for hloc and COLMAP, as rows of their stores."""

from collections.abc import Iterator, Mapping

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.ranking.exact_search import top_k
from landmark_retrieval.store.reader import Store

Partners = Iterator[np.ndarray]
"""For each query in turn, the rows of the database that it is paired with, best first."""

_MOST_QUERIES, _QUERY_VALUES, _RESULTS_AT_ONCE = 8192, 2**25, 2**23
_SPARE_RESULTS = 64


def pairs_within(store: Store, same: Mapping[int, set[int]], top: int, exact: bool, device: str) -> Partners:
    """Each photo with its `top` nearest others, and each unordered pair only where it first comes up.

    `same` is from `same_files`.
    """
    # The pairs so far, each as one number. They ascend, so finding one is a binary search.
    seen, count = np.empty(len(store) * min(top, len(store) - 1), np.int64), 0
    for query, rows in enumerate(_nearest_others(store, store, same, top, exact, device)):
        seen[count : count + len(rows)] = query * len(store) + np.sort(rows)
        count += len(rows)
        reverse = rows * len(store) + query
        yield rows[seen[np.searchsorted(seen[:count], reverse).clip(max=count - 1)] != reverse]


def pairs_between(
    queries: Store, database: Store, same: Mapping[int, set[int]], top: int, exact: bool, device: str
) -> Partners:
    """Each query with its `top` nearest photos that are not queries. If all are, with its nearest other ones.

    `same` is from `same_files`.
    """
    allowed = np.ones(len(database), bool)
    allowed[list(set().union(*same.values()))] = False
    if not allowed.any():
        yield from _nearest_others(queries, database, same, top, exact, device)
        return
    top, left_out = min(top, int(allowed.sum())), int((~allowed).sum())
    search, k = searcher(database, exact, device, len(queries)), top + min(left_out, _SPARE_RESULTS)
    for batch in _batches(queries, k):
        partners = [rows[allowed[rows]][:top] for rows in search(batch, k)[1]]
        # The frames of a video crowd out all else, so those queries are searched again among the rest alone.
        if short := [at for at, rows in enumerate(partners) if len(rows) < top]:
            again = np.flatnonzero(allowed)[top_k(batch[short], _allowed_blocks(database, allowed), top)[1]]
            for at, rows in zip(short, again, strict=True):
                partners[at] = rows
        yield from partners


def _nearest_others(
    queries: Store, database: Store, same: Mapping[int, set[int]], top: int, exact: bool, device: str
) -> Partners:
    search = searcher(database, exact, device, len(queries))
    k = min(top + max(map(len, same.values())), len(database))
    for query, rows in enumerate(rows for batch in _batches(queries, k) for rows in search(batch, k)[1]):
        # By row, not by rank: a copy may come before the photo itself.
        own = list(same.get(query, ()))
        yield rows[rows != own[0] if len(own) == 1 else np.isin(rows, own, invert=True)][:top]


def _batches(queries: Store, k: int) -> Iterator[np.ndarray]:
    """The database is read once for each batch, so they are as large as memory allows."""
    step = max(1, min(_MOST_QUERIES, _QUERY_VALUES // queries.manifest.dim, _RESULTS_AT_ONCE // k))
    with progress.bar("Pairing", len(queries)) as advance:
        for start in range(0, len(queries), step):
            yield (batch := queries.rows(slice(start, start + step)))
            advance(len(batch))


def _allowed_blocks(store: Store, allowed: np.ndarray) -> Iterator[np.ndarray]:
    start = 0
    for block in store.blocks(keep_mapped=True):
        yield block[allowed[start : start + len(block)]]
        start += len(block)
