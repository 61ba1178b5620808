"""Which pairs are hopeless, and which groups of photos the others join.

A lost pair can split a reconstruction, and a wasted one only costs time. So a pair is left out on evidence against it,
and not for want of confidence: in a store of one place no pair stands out, and all are true.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# As shares of a good match's score. Copies and video frames score near 1, which says nothing of other views.
_HOPEFUL, _SURE, _BEST_MATCH = 0.45, 0.7, 0.75
_FEWEST_SURE = 10


def hopeful_score(good_match: float) -> float:
    """The score from which a pair is never left out."""
    return _HOPEFUL * min(good_match, _BEST_MATCH)


def are_hopeful(ones: np.ndarray, others: np.ndarray, scores: np.ndarray, photos: int) -> np.ndarray:
    """Which pairs to keep, given their (P,) photos' numbers and cosines."""
    best = np.full(photos, -np.inf, np.float32)
    for ends in ones, others:
        np.maximum.at(best, ends, scores)
    good_match = min(float(np.quantile(best[np.isfinite(best)], 0.75)), _BEST_MATCH)
    sure = scores >= _SURE * good_match
    group = groups(ones[sure], others[sure], photos)
    inside = group[ones] == group[others]
    if good_match <= 0 or inside.sum() < _FEWEST_SURE:
        return np.ones(len(scores), bool)
    # The pairs inside sure groups show how low this model scores one place. Tukey's fence lies below nearly all.
    low, high = np.quantile(scores[inside], [0.25, 0.75])
    return inside | (scores >= min(hopeful_score(good_match), low - 1.5 * (high - low)))


def groups(ones: np.ndarray, others: np.ndarray, photos: int) -> np.ndarray:
    """For each photo, a number that it shares with all those that pairs lead to."""
    links = coo_array((np.ones(len(ones), bool), (ones, others)), shape=(photos, photos))
    return connected_components(links, directed=False)[1]
