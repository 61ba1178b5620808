import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch_metric_learning.losses import TripletMarginLoss

from eval.speed.miner import described_pool, loop_triplets, mined_triplets
from landmark_retrieval.config import MiningConfig
from landmark_retrieval.training.mining import RankMiner, alike_together, facing_together


def on_a_circle(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    photos=st.integers(1, 60),
    classes=st.integers(1, 25),
    kind=st.sampled_from(["both", "hard", "semi-hard"]),
    gap=st.integers(2, 20),
)
def test_picks_what_a_literal_loop_picks_with_ties_and_one_photo_classes(seed, photos, classes, kind, gap):
    rng, config = np.random.default_rng(seed), MiningConfig(kind=kind, gap=gap)
    labels = rng.integers(classes, size=photos) * 7
    descriptors = torch.from_numpy(rng.integers(-2, 3, (photos, 3))).float()  # exact products, many equal
    expected = loop_triplets((descriptors @ descriptors.T).numpy(), labels, config, seed)
    assert mined_triplets(RankMiner(config, seed), descriptors, labels) == expected


def test_a_semi_hard_triplet_takes_the_last_positive_before_the_negative():
    descriptors, labels = on_a_circle(0.0, 10, 25, 90), np.array([0, 0, 0, 1])
    [(anchor, *rest)] = mined_triplets(RankMiner(MiningConfig(kind="semi-hard")), descriptors, labels)
    assert rest == [{0: 2, 1: 2, 2: 0}[anchor], 3, False]


@pytest.mark.parametrize(("gap", "count"), [(3, 0), (4, 1)])
def test_a_positive_three_ranks_behind_needs_a_gap_of_four(gap, count):
    descriptors, labels = on_a_circle(0.0, 10, 20, 30, 40), np.array([0, 1, 2, 3, 0])
    assert len(mined_triplets(RankMiner(MiningConfig(gap=gap)), descriptors, labels)) == count


def test_feeds_the_librarys_own_loss_and_finds_both_kinds():
    descriptors, labels = described_pool(classes=32, dim=64)
    miner, labels = RankMiner(MiningConfig()), torch.from_numpy(labels)
    assert TripletMarginLoss()(descriptors, labels, miner(descriptors, labels)) > 0
    assert 0 < miner.hard.sum() < miner.num_triplets <= 32


def test_a_photo_that_faces_away_is_left_out_of_its_place():
    descriptors, labels = on_a_circle(170.0, 0, 5, 40, 50, 90, 270), np.array([0, 0, 0, 1, 1, 2, 2])
    groups = facing_together((descriptors @ descriptors.T).numpy(), labels, gap=2)
    assert [group.tolist() for group in groups] == [[1, 2], [3, 4]]


def test_places_that_look_alike_share_a_batch():
    descriptors = on_a_circle(0.0, 1, 90, 91, 10, 11, 180, 181, 100, 101)
    groups = alike_together((descriptors @ descriptors.T).numpy(), np.split(np.arange(10), 5), batch=2)
    assert [group[0] for group in groups] == [0, 4, 2, 8, 6]
