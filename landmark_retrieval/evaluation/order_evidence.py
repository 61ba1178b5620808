"""What a sample of queries shows of whether descriptors were matched to the right photos."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark

_SAMPLE, _FEWEST_QUERIES, _FEWEST_PHOTOS = 32, 5, 30
_VALUES_AT_ONCE = 2**22


class Evidence(NamedTuple):
    """What holds under one order.

    Attributes:
        finds_own_photos: Most queries have their own photo in their nearest twentieth, and not by a tie with most
            of the rest. This uses no labels.
        has_matches: Most queries have a photo nearer than random descriptors ever give. Nor does this.
        is_chance, is_good: How the positives stand, on average, among all the photos.
    """

    finds_own_photos: bool = False
    has_matches: bool = False
    is_chance: bool = False
    is_good: bool = False


def weigh(
    benchmark: Benchmark, database: Any, photo_rows: Mapping[str, int], queries: Any, query_rows: Mapping[str, int]
) -> Evidence:
    """`database` is (N, D) and `queries` is (Q, D). They are one array where the queries are whole photos."""
    asked = [query for query in benchmark.queries if query.name in query_rows]
    if not asked or database.shape[1] != queries.shape[1]:
        return Evidence()
    asked = asked[:: math.ceil(len(asked) / _SAMPLE)]
    vectors = _unit(queries[np.array([query_rows[query.name] for query in asked])])
    step = max(1, _VALUES_AT_ONCE // database.shape[1])
    similarities = np.hstack([vectors @ _unit(database[at : at + step]).T for at in range(0, len(database), step)])
    own, matches, standings = [], [], []
    for query, row in zip(asked, similarities, strict=True):
        others = np.sort(np.delete(row, query_rows[query.name]) if queries is database else row)
        if not len(others) or others[0] == others[-1]:
            continue
        if queries is not database and query.photo in photo_rows:
            similarity = row[photo_rows[query.photo]]
            own.append(np.mean(others > similarity) < 0.05 and np.mean(others < similarity) >= 0.5)
        matches.append(_stands_out(others))
        positives = set().union(*(truth.positives for truth in query.truth.values())) - {query.photo}
        if rows := [photo_rows[name] for name in positives if name in photo_rows]:
            below, up_to = (np.searchsorted(others, row[rows], side) for side in ("left", "right"))
            standings.append(np.mean(below + up_to) / 2 / len(others))
    standing = float(np.mean(standings)) if standings else np.nan
    has_matches = len(matches) >= _FEWEST_QUERIES and 2 * sum(matches) > len(matches)
    return Evidence(2 * sum(own) > len(own), has_matches, standing < 0.6, standing > 0.8)


def _stands_out(ascending: np.ndarray) -> bool:
    """Whether the best similarity is beyond noise: the highest of N normal values is seldom √(2 ln N) deviations up."""
    # The deviation is taken from the lower half, which true matches do not widen.
    count, (low, middle) = len(ascending), np.quantile(ascending, [0.16, 0.5])
    return count >= _FEWEST_PHOTOS and ascending[-1] - middle > (math.sqrt(2 * math.log(count)) + 0.7) * (middle - low)


def _unit(rows: Any) -> np.ndarray:
    """Zeros for a descriptor that is zero or not finite, which the search refuses by name."""
    rows = np.asarray(rows, np.float32)
    with np.errstate(all="ignore"):
        return np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True), copy=False, posinf=0, neginf=0)
