"""Each photo's nearest others, as rows of their stores: the pairs that hloc and COLMAP may match."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.ranking.exact_search import top_k
from landmark_retrieval.ranking.frames import Frames
from landmark_retrieval.store.reader import Store

Partners = Iterator[tuple[np.ndarray, np.ndarray]]
"""For each query in turn, the rows of the database that it is paired with, and their scores."""

_MOST_QUERIES, _QUERY_VALUES, _RESULTS_AT_ONCE = 8192, 2**25, 2**23
_SPARE_RESULTS, _SPARE_FRAMES = 64, 256


class Pairs(NamedTuple):
    """Three (P,) arrays: each pair's query, its row of the database, and their cosine."""

    queries: np.ndarray
    rows: np.ndarray
    scores: np.ndarray

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))


def pairs_within(
    store: Store, same: Mapping[int, set[int]], top: int, exact: bool, device: str, frames: Frames | None = None
) -> Pairs:
    """Each photo with its `top` nearest others, and each unordered pair only where it first comes up.

    `same` is from `same_files`. With `frames`, the frames that follow a photo come first, and on top of those.
    """
    if frames is None:
        partners = _nearest_others(store, store, same, top, exact, device)
    else:
        nearest = _nearest_others(store, store, same, top + 2 * frames.window + _SPARE_FRAMES, exact, device)
        partners = (_along(frames, store, query, *found, top, same[query]) for query, found in enumerate(nearest))
    return _collected(_once_each(partners, len(store), top + (frames.window if frames else 0)))


def pairs_between(
    queries: Store, database: Store, same: Mapping[int, set[int]], top: int, exact: bool, device: str
) -> Pairs:
    """Each query with its `top` nearest photos that are not queries. If all are, with its nearest other ones.

    `same` is from `same_files`.
    """
    allowed = np.ones(len(database), bool)
    allowed[list(set().union(*same.values()))] = False
    if allowed.any():
        return _collected(_nearest_allowed(queries, database, allowed, top, exact, device))
    return _collected(_nearest_others(queries, database, same, top, exact, device))


def _collected(partners: Partners) -> Pairs:
    rows, scores, counts = bytearray(), bytearray(), []
    for own_rows, own_scores in partners:
        rows += own_rows.astype(np.int32).data
        scores += own_scores.astype(np.float32).data
        counts.append(len(own_rows))
    queries = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return Pairs(queries, np.frombuffer(rows, np.int32), np.frombuffer(scores, np.float32))


def _once_each(partners: Partners, photos: int, most: int) -> Partners:
    # The pairs so far, each as one number. They ascend, so finding one is a binary search.
    seen, count = np.full(photos * min(most, photos), -1), 0
    for query, (rows, scores) in enumerate(partners):
        seen[count : count + len(rows)] = query * photos + np.sort(rows)
        count += len(rows)
        reverse = rows * photos + query
        new = seen[np.searchsorted(seen[:count], reverse).clip(max=count - 1)] != reverse
        yield rows[new], scores[new]


def _along(
    frames: Frames, store: Store, query: int, rows: np.ndarray, scores: np.ndarray, top: int, own: Iterable[int]
) -> tuple[np.ndarray, np.ndarray]:
    following, chosen = frames.following(query), frames.loop_closures_first(query, rows, scores)[:top]
    following = following[np.isin(following, list(own), invert=True)]
    cosines = store.rows(following) @ store.rows(query)
    return np.concatenate([following, rows[chosen]]), np.concatenate([cosines, scores[chosen]])


def _nearest_allowed(
    queries: Store, database: Store, allowed: np.ndarray, top: int, exact: bool, device: str
) -> Partners:
    top, left_out = min(top, int(allowed.sum())), int((~allowed).sum())
    search, k = searcher(database, exact, device, len(queries)), top + min(left_out, _SPARE_RESULTS)
    for batch in _batches(queries, k):
        found = zip(*search(batch, k), strict=True)
        partners = [(rows[allowed[rows]][:top], scores[allowed[rows]][:top]) for scores, rows in found]
        # The frames of a video crowd out all else, so those queries are searched again among the rest alone.
        if short := [at for at, (rows, _) in enumerate(partners) if len(rows) < top]:
            scores, among = top_k(batch[short], _allowed_blocks(database, allowed), top)
            for at, *again in zip(short, np.flatnonzero(allowed)[among], scores, strict=True):
                partners[at] = tuple(again)
        yield from partners


def _nearest_others(
    queries: Store, database: Store, same: Mapping[int, set[int]], top: int, exact: bool, device: str
) -> Partners:
    search = searcher(database, exact, device, len(queries))
    k = min(top + max(map(len, same.values())), len(database))
    found = (each for batch in _batches(queries, k) for each in zip(*search(batch, k), strict=True))
    for query, (scores, rows) in enumerate(found):
        # By row, not by rank: a copy may come before the photo itself.
        own = list(same.get(query, ()))
        others = rows != own[0] if len(own) == 1 else np.isin(rows, own, invert=True)
        yield rows[others][:top], scores[others][:top]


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
