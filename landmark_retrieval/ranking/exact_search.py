"""Exact nearest neighbours by inner product, over a database that arrives in blocks."""

from collections.abc import Iterable, Iterator

import numpy as np

from landmark_retrieval.threads import cores, threaded_map

_FEW_QUERIES, _MOST_QUERIES = 8, 256


def top_k(queries: np.ndarray, blocks: Iterable[np.ndarray], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores and indices, both (Q, min(k, N)), of each query's best rows. Ties go to the lower index.

    Args:
        queries: (Q, D).
        blocks: The (N, D) database, as consecutive (n, D) arrays. Each is read once.
    """
    groups = np.split(np.asarray(queries, np.float32), range(_MOST_QUERIES, len(queries), _MOST_QUERIES))
    leaders, start = [_Leaders(len(group), k) for group in groups], 0
    for scores in _scores(groups, blocks):
        for best, group_scores in zip(leaders, scores, strict=True):
            best.add(group_scores, start)
        start += group_scores.shape[1]
    best_scores, indices = zip(*(best.result() for best in leaders), strict=True)
    return np.vstack(best_scores), np.vstack(indices)


def best_indices(scores: np.ndarray, k: int) -> np.ndarray:
    """The indices of the `k` highest of (N,) scores, best first. Ties go to the lower index."""
    leaders = _Leaders(1, k)
    leaders.add(scores[None], 0)
    return leaders.result()[1][0]


def _scores(groups: list[np.ndarray], blocks: Iterable[np.ndarray]) -> Iterator[Iterable[np.ndarray]]:
    """For each block, the (Q, n) scores of each group of queries."""
    if len(groups[0]) <= _FEW_QUERIES:
        # A matrix product would first repack the block, which takes longer than these few dot products.
        yield from threaded_map(lambda block: [np.vecdot(block[:, None], groups[0]).T], blocks, cores(), cores())
    else:
        yield from ((group @ block.T for group in groups) for block in blocks)


class _Leaders:
    """Each query's best `k` so far, followed by later candidates that are not yet sorted in."""

    def __init__(self, queries: int, k: int) -> None:
        self.k, self.waiting = k, 0
        self.scores, self.indices = [np.empty((queries, 0), np.float32)], [np.empty((queries, 0), np.int64)]

    def add(self, scores: np.ndarray, start: int) -> None:
        """Take the (Q, n) scores of the rows from `start`. Few beat the k-th best, and only those are sorted."""
        if self.scores[0].shape[1] == self.k:
            scores, columns = _packed(scores, scores > self.scores[0][:, -1:])
        elif scores.size and scores.shape[1] > self.k:
            # At least k scores reach a sample's k-th best, and few others do.
            sample = scores[:, :: max(1, min(32, scores.shape[1] // (128 * self.k)))]
            scores, columns = _packed(scores, scores >= np.partition(sample, -self.k)[:, -self.k, None])
        else:
            columns = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        self.scores.append(scores)
        self.indices.append(columns + start)
        self.waiting += scores.shape[1]
        if self.waiting >= self.k:
            self._merge()

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        if self.waiting:
            self._merge()
        return self.scores[0], self.indices[0]

    def _merge(self) -> None:
        scores, indices = np.hstack(self.scores), np.hstack(self.indices)
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self.k]
        self.scores, self.indices = [np.take_along_axis(scores, order, 1)], [np.take_along_axis(indices, order, 1)]
        self.waiting = 0


def _packed(scores: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's chosen scores and their columns, moved to the left and padded with −∞."""
    rows, columns = np.divmod(np.flatnonzero(chosen), scores.shape[1])
    counts = np.bincount(rows, minlength=len(scores))
    filled = np.arange(counts.max(initial=0)) < counts[:, None]
    packed, origins = np.full(filled.shape, -np.inf, np.float32), np.zeros(filled.shape, np.int64)
    packed[filled], origins[filled] = scores[rows, columns], columns
    return packed, origins
