import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval.benchmarks import metrics
from landmark_retrieval.evaluation import statistics


def test_metrics_of_a_ranking_worked_by_hand():
    ranks = np.array([0, 2])  # right, wrong, right; a third positive is never reached
    assert metrics.average_precision(ranks, 3) == pytest.approx((1 + 2 / 3) / 3)
    assert metrics.trapezoidal_ap(ranks, 3) == pytest.approx((1 + (1 / 2 + 2 / 3) / 2) / 3)
    assert metrics.ap_at(ranks, 3, k=2) == 1 / 2
    assert metrics.precision_at(ranks, 3, k=5) == 2 / 5
    assert metrics.precision_at(ranks, 2, k=5) == 2 / 3
    assert [metrics.recall_at(ranks + 1, 3, k) for k in (1, 2)] == [0, 1]
    curve = metrics.interpolated_precision(ranks, 3, np.array([0, 1 / 3, 0.5, 2 / 3, 0.7]))
    assert curve == pytest.approx([1, 1, 2 / 3, 2 / 3, 0])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(-3, 3), min_size=1, max_size=30), st.data())
def test_places_are_those_of_a_stable_sort(scores, data):
    chosen = data.draw(st.lists(st.sampled_from(range(len(scores))), unique=True))
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    found = metrics.places(np.array(scores, np.float32), np.array(chosen, np.int64))
    assert found.tolist() == [order.index(index) for index in chosen]


def test_repeating_a_landmarks_queries_does_not_narrow_the_interval():
    values, landmarks = np.random.default_rng(0).uniform(0, 100, 11), list("abcdefghijk")
    assert statistics.interval(np.tile(values, 5), landmarks * 5) == pytest.approx(
        statistics.interval(values, landmarks)
    )
    assert statistics.interval([1, 2], ["a", "a"]) is None


def test_the_interval_covers_the_true_mean_19_times_in_20_with_11_landmarks():
    rng, landmarks = np.random.default_rng(0), np.repeat(np.arange(11), 5)
    samples = rng.normal(60, 15, (300, 11)).repeat(5, axis=1) + rng.normal(0, 5, (300, 55))
    intervals = [statistics.interval(sample, landmarks) for sample in samples]
    assert 0.92 <= np.mean([low <= 60 <= high for low, high in intervals]) <= 0.98


@pytest.mark.parametrize("landmarks", [8, 16])
def test_the_p_value_is_that_of_scipys_permutation_test(landmarks):
    from scipy.stats import permutation_test

    gains = np.random.default_rng(1).normal(0.3, 1, landmarks)
    exact = permutation_test((gains,), np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    assert statistics.p_value(gains, np.arange(landmarks)) == pytest.approx(exact, abs=0.01 * (landmarks > 8) + 1e-12)
