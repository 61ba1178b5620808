"""Retrieval metrics, each from 0 to 1.

A metric needs two things of a query: `ranks`, the ascending places (from 0, ignored photos taken out) of
the positives that its ranking reached, and `positives`, how many it has, reached or not.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

Metric = Callable[[np.ndarray, int], float]


def average_precision(ranks: np.ndarray, positives: int) -> float:
    """The mean, over the positives, of the precision at each."""
    return float(np.sum(np.arange(1, len(ranks) + 1) / (ranks + 1)) / positives)


def trapezoidal_ap(ranks: np.ndarray, positives: int) -> float:
    """The area under the precision-recall polyline, as the Oxford, Holidays and Revisited scorers take it."""
    found = np.arange(len(ranks))
    before = np.where(ranks > 0, found / np.maximum(ranks, 1), 1)
    return float(np.sum(before + (found + 1) / (ranks + 1)) / 2 / positives)


def ap_at(ranks: np.ndarray, positives: int, k: int) -> float:
    """Google Landmarks' AP of the first `k` results."""
    return average_precision(ranks[ranks < k], min(positives, k))


def precision_at(ranks: np.ndarray, positives: int, k: int) -> float:
    """Revisited's precision: over the first `k` results, or up to the last positive if that is sooner."""
    depth = min(k, int(ranks[-1]) + 1) if len(ranks) == positives else k
    return int(np.count_nonzero(ranks < depth)) / depth


def recall_at(ranks: np.ndarray, positives: int, k: int) -> float:
    """Whether any of the first `k` results is a positive."""
    return float(len(ranks) > 0 and ranks[0] < k)


RECALL_AT: dict[str, Metric] = {f"Recall@{k}": partial(recall_at, k=k) for k in (1, 5, 10)}


def interpolated_precision(ranks: np.ndarray, positives: int, recalls: np.ndarray) -> np.ndarray:
    """At each of `recalls`, the best precision at that recall or above; 0 where the ranking ends before."""
    found = np.arange(1, len(ranks) + 1)
    best_from = np.maximum.accumulate(np.append(found / (ranks + 1), 0)[::-1])[::-1]
    return best_from[np.searchsorted(found / positives, recalls - 1e-9)]


def places(scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Where the `chosen` indices stand when `scores` is ranked: highest first, ties to the lower index."""
    if not len(chosen):
        return np.zeros(0, np.int64)
    values = scores[chosen]
    rivals = np.sort(scores.compress(scores >= values.min()))
    below, up_to = np.searchsorted(rivals, values, "left"), np.searchsorted(rivals, values, "right")
    ahead = len(rivals) - up_to
    for tied in np.flatnonzero(up_to - below > 1):
        ahead[tied] += np.count_nonzero(scores[: chosen[tied]] == values[tied])
    return ahead
