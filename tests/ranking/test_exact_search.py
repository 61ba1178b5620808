import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval.ranking.exact_search import best_indices, top_k


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.sampled_from([0, 1, 3, 20, 300]), st.integers(1, 70), st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_the_best_rows_are_those_of_a_full_sort_with_ties_to_the_lower_index(count, k, lengths):
    rng = np.random.default_rng(k)  # small integers: exact scores, and many ties
    queries, blocks = rng.integers(-2, 3, (count, 3)), [rng.integers(-2, 3, (length, 3)) for length in lengths]
    scores, indices = top_k(queries, (block.astype(np.float32) for block in blocks), k)
    assert scores.shape == indices.shape == (count, min(k, sum(lengths)))
    for row, found, found_scores in zip((queries @ np.vstack(blocks).T).tolist(), indices, scores, strict=True):
        expected = sorted(enumerate(row), key=lambda pair: (-pair[1], pair[0]))[:k]
        assert list(zip(found, found_scores, strict=True)) == expected


@pytest.mark.parametrize("count", [1, 10, 400, 5000, 6000])
def test_the_best_of_long_rows_are_the_head_of_a_stable_sort(count):
    scores = np.random.default_rng(0).integers(0, 900, (3, 5000)).astype(np.float32)
    expected = np.argsort(-scores, kind="stable")[:, :count].tolist()
    assert [best_indices(row, count).tolist() for row in scores] == expected
    assert top_k(np.eye(3), [scores.T], count)[1].tolist() == expected
