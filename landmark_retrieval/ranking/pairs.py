"""Pairs of photos worth matching, for hloc and COLMAP."""

import os
from collections.abc import Iterator

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.store.reader import Store


def pairs_within(store: Store, top: int, exact: bool) -> Iterator[tuple[str, str]]:
    """Each photo with its `top` nearest others, and each unordered pair only where it first comes up."""
    kept = np.empty((len(store), min(top, len(store) - 1)), np.int64)
    for query, rows in enumerate(_nearest(store, store, top + 1, exact)):
        # By row, not by rank: a duplicate may come before the photo itself.
        kept[query] = rows = rows[rows != query][:top]
        repeated = (rows < query) & (kept[rows] == query).any(axis=1)
        yield from ((store.names[query], store.names[row]) for row in rows[~repeated])


def pairs_between(queries: Store, database: Store, top: int, exact: bool) -> Iterator[tuple[str, str]]:
    """Each query with its `top` nearest in the database, other than the same file or one of the same name."""
    for name, rows in zip(queries.names, _nearest(queries, database, top + 2, exact), strict=True):
        path = os.path.join(queries.root, name)  # noqa: PTH118
        names = (database.names[row] for row in rows)
        others = [other for other in names if other != name and os.path.join(database.root, other) != path]  # noqa: PTH118
        yield from ((name, other) for other in others[:top])


def _nearest(queries: Store, database: Store, k: int, exact: bool) -> Iterator[np.ndarray]:
    search = searcher(database, exact)
    with progress.bar("Pairing", len(queries)) as advance:
        for block in queries.blocks():
            yield from search(block, k)[1]
            advance(len(block))
