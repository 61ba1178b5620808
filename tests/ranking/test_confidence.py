import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eval.inputs.generated_stores import unit
from landmark_retrieval.ranking.confidence import confidence, with_local_matches
from landmark_retrieval.ranking.evidence import FIGURES, Background
from landmark_retrieval.ranking.recognition import recognise_descriptors

DIM = 256


def world(places, each, seed=0, noise=(0.55, 0.7)):
    """`each` photos of so many places, then a query of the first place and one of no place. Views score about 0.7."""
    rng = np.random.default_rng(seed)
    centres = unit(rng.standard_normal((places + 1, DIM)))[[*np.repeat(np.arange(places), each), 0, places]]
    rows = unit(centres + rng.uniform(*noise, (len(centres), 1)) * unit(rng.standard_normal(centres.shape)))
    return np.float32(rows[:-2]), *np.float32(rows[-2:])


def judged(database, query, top=10, token_dim=0):
    rows = np.argsort(-database @ query, kind="stable")
    return confidence(Background(database, token_dim).evidence(query, rows, rows[:top]))


@pytest.mark.parametrize(("places", "each"), [(20, 1), (5, 4), (10, 30), (400, 2), (200, 100)])
def test_a_place_that_is_there_is_likely_and_one_that_is_not_is_not(places, each):
    database, present, absent = world(places, each)
    found = judged(database, present, top=each + 3)
    assert found[0] > 0.9 and found[:each].min() > 0.5 and found[each:].max() < 0.5
    assert judged(database, absent).max() < 0.5


def test_a_class_token_that_finds_two_places_alike_does_not_make_a_match():
    database, present, absent = world(60, 2)
    tokens = np.float32(unit(np.random.default_rng(1).standard_normal((60, 64)))).repeat(2, axis=0)
    database, present, absent = (
        np.concatenate(parts, axis=-1) / 2**0.5
        for parts in ((database, tokens), (present, tokens[0]), (absent, tokens[0]))
    )
    assert judged(database, absent)[0] > 0.5
    assert judged(database, absent, token_dim=64).max() < 0.2 and judged(database, present, token_dim=64)[0] > 0.9


def test_a_result_that_stands_out_is_unlikely_if_the_class_token_sees_another_kind_of_scene():
    database, present, _ = world(10, 1, noise=(1.3, 1.4))
    database, tokens = np.hstack([database, np.eye(10, 11, dtype=np.float32)]) / 2**0.5, np.eye(11, dtype=np.float32)
    alike, unlike = (judged(database, np.r_[present, tokens[kind]] / 2**0.5, token_dim=11)[0] for kind in (0, 10))
    assert alike > 0.8 and unlike < 0.3


@pytest.mark.parametrize(("common", "is_sure"), [(0, True), (0.4, False)])
def test_descriptors_alone_are_never_sure_along_a_street_whose_photos_are_all_of_one_kind(common, is_sure):
    """Each frame keeps most of the last one, and the query is a view of the tenth."""
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((100, DIM))
    frames = unit(np.array([steps[start : start + 30].sum(axis=0) for start in range(0, 70, 2)]))
    frames = unit(frames + 0.7 * unit(rng.standard_normal(frames.shape)))
    frames = np.vstack([frames, unit(frames[10:11] + 0.3 * unit(rng.standard_normal((1, DIM))))])
    own = unit(rng.standard_normal((35, 64)))[[*range(35), 10]]
    tokens = np.insert((1 - common) ** 0.5 * own, 0, common**0.5, axis=1)
    *database, query = np.float32(np.hstack([frames, tokens]) / 2**0.5)
    best = judged(np.array(database), query, token_dim=65).max()
    assert best > 0.9 if is_sure else 0.7 < best < 0.9


def test_in_a_store_of_one_place_a_stranger_is_unlikely():
    database, present, absent = world(1, 30)
    assert judged(database, absent).max() < min(0.3, judged(database, present)[0])


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_handful_of_photos_is_too_little_to_be_sure_of_anything_but_a_copy(count):
    database, present, absent = world(count, 1)
    assert judged(database, present).max() < 0.9 and judged(database, absent).max() < 0.5
    assert judged(database, database[0])[0] == 1


def test_a_query_that_is_in_the_store_is_certain_of_itself_and_changes_little_else():
    database, present, _ = world(20, 3)
    found = judged(np.vstack([database, present, present]), present, top=12)
    assert found[:2].tolist() == [1, 1]
    np.testing.assert_allclose(found[2:], judged(database, present), atol=0.05)


@pytest.mark.parametrize("frames", [2, 15, 100])
def test_repeats_of_each_photo_neither_hide_a_match_nor_make_one(frames):
    database, present, absent = world(30, 1)
    jitter = np.random.default_rng(1).normal(0, 0.1 / DIM**0.5, (30 * frames, DIM))
    video = np.float32(unit(np.repeat(database, frames, axis=0) + jitter))
    found = judged(video, present, top=frames)
    assert found[0] > 0.9 and found.min() > 0.85 and judged(video, absent).max() < 0.3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(1, 6), st.floats(0, 0.9), st.integers(0, 99))
def test_a_model_that_scores_everything_higher_gets_the_same_confidence(places, each, floor, seed):
    database, query, _ = world(places, each, seed)
    raised = [np.insert((1 - floor) ** 0.5 * rows, 0, floor**0.5, axis=-1) for rows in (database, query)]
    np.testing.assert_allclose(judged(*raised), judged(database, query), atol=0.01)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.integers(-1, 1)] * 3).filter(any), min_size=2, max_size=60), st.integers(1, 60))
def test_any_descriptors_give_chances_that_do_not_depend_on_top(vectors, top):
    query, *database = np.float32(unit(np.array(vectors)))
    everything = judged(np.array(database), query, top=60)
    assert ((everything >= 0) & (everything <= 1)).all()
    np.testing.assert_allclose(judged(np.array(database), query, top), everything[:top])


def test_each_figure_has_a_name():
    database, query, _ = world(5, 2)
    assert Background(database).evidence(query, np.arange(10), np.arange(3)).figures.shape == (3, len(FIGURES))


def test_local_agreement_raises_or_lowers_the_confidence_of_the_results_that_were_matched():
    chances, agreements = np.array([0.5, 0.5, 0.5, 1]), np.array([0.01, 0.4, 0.02, 0.01, 0.02])
    agreeing, differing, unmatched, copy = with_local_matches(chances, np.array([1, 0, 5, 3]), agreements)
    assert agreeing > 0.9 and differing < 0.1 and unmatched == 0.5 and copy == 1


def test_an_agreement_counts_for_less_where_all_photos_agree_somewhat():
    alone, among_alike = (
        with_local_matches(np.array([0.5]), np.array([0]), np.array([0.15, *[usual] * 39])) for usual in (0.01, 0.08)
    )
    assert alone > among_alike + 0.2


def test_a_label_is_less_sure_where_another_has_photos_as_near():
    database, present, absent = world(10, 6)
    labels = [f"place {row // 6}" for row in range(60)]
    clear, unknown = recognise_descriptors(np.array([present, absent]), database, labels)
    assert (clear.label, clear.row) == ("place 0", np.argmax(database @ present))
    (disputed,) = recognise_descriptors(present[None], database, [*"abcdef", *labels[6:]])
    assert clear.confidence > 0.95 and unknown.confidence < 0.2 and 1 - disputed.confidence > 3 * (1 - clear.confidence)
    assert recognise_descriptors(present[None], database, [None] * 60)[0][:2] == (None, 0)


@pytest.mark.parametrize(("places", "each"), [(2, 1), (1, 20), (6, 10)])
def test_a_label_is_never_surer_than_its_surest_photo(places, each):
    database, *queries = world(places, each)
    found = recognise_descriptors(np.array(queries), database, [f"place {row // each}" for row in range(len(database))])
    assert all(one.confidence <= judged(database, query).max() for one, query in zip(found, queries, strict=True))
