import math
from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval.data.neighbourhoods import stretches, within

POINTS = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=30)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(POINTS, POINTS)
def test_the_radius_itself_is_within(points, centres):
    expected = [[row for row, point in enumerate(points) if math.dist(point, centre) <= 5] for centre in centres]
    assert list(within(np.array(points), np.array(centres), 5)) == expected


@settings(max_examples=40, deadline=None, derandomize=True)
@given(POINTS)
def test_stretches_are_short_apart_and_the_same_in_any_order(listed):
    points = np.array(listed)
    middles = points[stretches(points, 5)]
    assert np.linalg.norm(points - middles, axis=1).max() <= 5
    assert all(math.dist(*pair) > 5 for pair in combinations(np.unique(middles, axis=0), 2))
    assert (points[::-1][stretches(points[::-1], 5)] == middles[::-1]).all()
