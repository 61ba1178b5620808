"""Error bars. Queries of one landmark share their positives, so landmarks are drawn, not queries."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, stdtrit

_DRAWS = 10_000
_EXACT_UP_TO = 14  # landmarks: 16,384 ways to swap them


def interval(values: Sequence[float], landmarks: Sequence[str]) -> tuple[float, float] | None:
    """A 95% bootstrap interval of the mean of `values`; None with a single landmark."""
    sums, counts = _totals(values, landmarks)
    n, rng, means = len(sums), np.random.default_rng(0), []
    for draws in _batches(n):
        drawn = rng.integers(n, size=(draws, n))
        means.append(sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1))
    return percentiles(np.concatenate(means), n)


def percentiles(draws: np.ndarray, landmarks: int) -> tuple[float, float] | None:
    """The 95% interval of a figure, from its values on bootstrap draws; None with a single landmark.

    Plain percentiles are too narrow for a dozen landmarks, so they are widened as Student's t is over
    the normal distribution (the expanded percentile interval).
    """
    if landmarks < 2:
        return None
    tail = ndtr(np.sqrt(landmarks / (landmarks - 1)) * stdtrit(landmarks - 1, 0.025))
    low, high = np.quantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def p_value(differences: Sequence[float], landmarks: Sequence[str]) -> float:
    """How often swapping the two systems, landmark by landmark, gives a difference at least this large."""
    sums, _ = _totals(differences, landmarks)
    n, seen = len(sums), abs(sums.sum()) - 1e-9
    if n <= _EXACT_UP_TO:
        swaps = np.arange(2**n)[:, None] >> np.arange(n) & 1
        return float(np.mean(np.abs((1 - 2 * swaps) @ sums) >= seen))
    rng = np.random.default_rng(0)
    larger = sum(np.sum(np.abs(rng.choice([-1.0, 1.0], (draws, n)) @ sums) >= seen) for draws in _batches(n))
    return float((larger + 1) / (_DRAWS + 1))


def drawn_p_value(differences: np.ndarray, landmarks: int) -> float:
    """Twice the share of bootstrap draws on the rarer side of zero, and no less than swapping landmarks could give."""
    rarer = min(np.sum(differences <= 0), np.sum(differences >= 0))
    return float(min(1, 2 * max((rarer + 1) / (len(differences) + 1), 0.5**landmarks)))


def _totals(values: Sequence[float], landmarks: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    groups = np.unique(landmarks, return_inverse=True)[1]
    return np.bincount(groups, values), np.bincount(groups)


def _batches(landmarks: int) -> list[int]:
    step = max(1, 2**21 // landmarks)
    return [min(step, _DRAWS - start) for start in range(0, _DRAWS, step)]
