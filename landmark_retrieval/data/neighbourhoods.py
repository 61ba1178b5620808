"""Which points lie near each other, by a k-d tree: a million need no table of all pairs."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

_CENTRES_AT_ONCE = 1024


def within(points: np.ndarray, centres: np.ndarray, radius: float) -> Iterator[list[int]]:
    """For each of `centres`, the ascending indices of the `points` at most `radius` from it."""
    tree = KDTree(points)
    for start in range(0, len(centres), _CENTRES_AT_ONCE):
        yield from tree.query_ball_point(centres[start : start + _CENTRES_AT_ONCE], radius, return_sorted=True)


def stretches(points: np.ndarray, reach: float) -> np.ndarray:
    """Cut streets into stretches: for each point, the index of the point in the middle of its stretch.

    Middles are more than `reach` apart, and each point joins the nearest, which is within `reach`. Joining all
    neighbours instead would make one group of a whole drive. The order of the points makes no difference.
    """
    tree, covered, middles = KDTree(points), np.zeros(len(points), bool), []
    for index in np.lexsort(points.T):
        if not covered[index]:
            middles.append(index)
            covered[tree.query_ball_point(points[index], reach)] = True
    return np.array(middles)[KDTree(points[middles]).query(points)[1]]
