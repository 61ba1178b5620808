import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from landmark_retrieval import UserError, recipe
from landmark_retrieval.data.positions import PositionedSet
from landmark_retrieval.training.place_pools import PlacePools


def pools_of(points, changes=None, unit="m", root=Path()):
    names = [f"{index:07}.jpg" for index in range(len(points))]
    return PlacePools(PositionedSet(root, names, np.array(points, float), unit), recipe("paper", changes))


def street(*metres):
    return [(700_000 + each, 5_700_000) for each in metres]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(seed=st.integers(0, 999), side=st.integers(20, 600), photos=st.integers(2, 6), axes=st.sampled_from([2, 3]))
def test_positives_are_near_negatives_are_far_and_validation_is_clear_of_both(seed, side, photos, axes):
    points = np.random.default_rng(seed).integers(side, size=(300, axes)) // 5 * 5  # many exactly 10 and 25 m apart
    pools = pools_of(points, {"seed": seed, "mining.photos": photos, "mining.classes": 12})
    pool = pools.draw(3)
    labels = pools.labels(pool, 3)
    for (one, label), (other, others_label) in combinations(zip(pool, labels, strict=True), 2):
        distance = math.dist(points[one], points[other])
        assert distance <= 10 if label == others_label else distance > 25
    assert (
        len(set(pool)) == len(pool) and len(set(labels)) <= 12 and set(np.bincount(labels)) <= {*range(2, photos + 1)}
    )
    assert all(math.dist(points[one], points[other]) > 50 for one in pool for other in pools.validation)


def test_rounds_differ_and_an_earlier_one_can_be_drawn_again():
    pools = pools_of(street(*range(0, 4000, 4)))
    first, labels = pools.draw(0), pools.labels(pools.draw(0), 0)
    assert set(pools.draw(1)) != set(first)
    np.testing.assert_array_equal(pools.labels(first, 0), labels)
    assert len(pools.validation) == 200


def test_a_pool_of_a_large_city_has_negatives_just_down_the_street():
    points = np.random.default_rng(0).uniform(0, 3000, (100_000, 2))
    pools = pools_of(points, {"mining.classes": 12})
    pool = pools.draw(0)
    distances = np.linalg.norm(points[pool, None] - points[pool], axis=2)
    assert ((distances > 25) & (distances < 150)).any(axis=1).mean() > 0.8


def test_recall_leaves_out_a_querys_own_drive_unless_that_has_its_only_match(tmp_path):
    shades = 200, 200, 20, 200, 200, 200  # all are from one sunny drive, but for one at night
    for photo, shade in enumerate(shades):
        Image.new("L", (32, 32), shade).save(tmp_path / f"{photo:07}.jpg")
    pools, photos = pools_of(street(0, 5, 20, 100, 103, 500), root=tmp_path), np.arange(6)
    preferences = [[1, 5, 2], [0, 3, 2], [0, 1, 3], [4, 0, 1], [0, 3, 1], [0, 1, 2]]
    similarities = np.zeros((6, 6))
    similarities[photos[:, None], preferences] = 3, 2, 1
    assert pools.scores(photos, similarities) == [3 / 5]  # 0 and 4 miss, and 5 has no match to find


def test_frames_have_distances_of_their_own():
    pools = pools_of([(frame, 0) for frame in range(80)], unit="frames")
    assert "within 2 frames, and negatives beyond 10 frames" in pools.summary()


@pytest.mark.parametrize(
    ("metres", "changes", "message"),
    [
        ((0, 30, 60, 90), {}, "No two photos were taken within 10 m"),
        ((0, 0, 5, 9, 14), {}, "two places or more"),
        ((0, 5, 100, 105), {"mining.near": 30}, "must not be more than mining.far"),
    ],
)
def test_positions_that_give_no_triplet_are_refused(metres, changes, message):
    with pytest.raises(UserError, match=message):
        pools_of(street(*metres), changes).require_pairs()
