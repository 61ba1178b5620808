import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import Describer, Photo, UserError, load, recipe
from landmark_retrieval.config import ImageConfig, RerankConfig
from landmark_retrieval.ranking.local_matching import Matcher
from landmark_retrieval.ranking.reranking import Reranker, choose_rerank


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def shortlist(count, seed):
    query, *candidates = unit(np.random.default_rng(seed).normal(0.4, 1, (count + 1, 12)))
    return query, np.array(sorted(candidates, key=lambda candidate: -candidate @ query))


def literal_expansion(query, candidates, results=3, alpha=3):
    expanded = unit(query + sum(max(0, each @ query) ** alpha * each for each in candidates[:results]))
    return [each @ expanded for each in candidates]


def literal_superglobal(query, candidates, k=9, beta=0.15):
    refined = []
    for index, own in enumerate(candidates):
        nearest = sorted(np.delete(candidates, index, axis=0), key=lambda other: -other @ own)[:k]
        total = own + sum(beta * (other @ own) * other for other in nearest)
        refined.append(total / (1 + sum(beta * (other @ own) for other in nearest)))
    second = np.max(sorted(refined, key=lambda each: -each @ query)[: k + 1], axis=0)
    return [(query @ each + second @ each) / 2 for each in refined]


def literal_neighbours(query, candidates, k=20, sharpness=20, damping=0.9, share=2 / 3):
    photos, affinity = [query, *candidates], np.eye(len(candidates) + 1)
    for i, own in enumerate(photos):
        nearest = sorted(((own @ other, j) for j, other in enumerate(photos) if j != i), reverse=True)[:k]
        best, last = np.mean([s for s, _ in nearest[:2]]), nearest[-1][0]
        for s, j in nearest:
            affinity[i, j] = min(1, np.exp(sharpness * (s - best) / (1 - last)))
    links = np.sqrt(affinity * affinity.T)
    step = damping * links / np.sqrt(np.outer(links.sum(axis=0), links.sum(axis=0)))
    reach = unit(np.sqrt(sum(np.linalg.matrix_power(step, length) for length in range(300))))
    return (1 - share) * candidates @ query + share * reach[1:] @ reach[0]


@pytest.mark.parametrize("count", [1, 2, 8, 40])
@pytest.mark.parametrize(
    ("method", "literal", "options"),
    [
        ("expansion", literal_expansion, {}),
        ("expansion", literal_expansion, {"results": 5, "alpha": 1.5}),
        ("superglobal", literal_superglobal, {}),
        ("superglobal", literal_superglobal, {"k": 3, "beta": 0.4}),
        ("neighbours", literal_neighbours, {}),
        ("neighbours", literal_neighbours, {"k": 5, "sharpness": 3, "damping": 0.5, "share": 0.25}),
    ],
)
def test_each_method_follows_its_formula(method, literal, options, count):
    query, candidates = shortlist(count, seed=count)
    expected = np.array(literal(query, candidates, **options))
    order, scores, _ = Reranker(RerankConfig(method, options))(query, candidates)
    np.testing.assert_allclose(scores, np.sort(expected)[::-1])
    np.testing.assert_allclose(scores, expected[order])


def test_superglobal_normalises_neither_the_averages_nor_the_second_query():
    # At right angles nothing is averaged in, so the second query is (1, 1), of length √2.
    scores = Reranker("superglobal")(np.array([0.8, 0.6]), np.eye(2)).scores
    np.testing.assert_allclose(scores, [(0.8 + 1) / 2, (0.6 + 1) / 2])


def test_neighbours_follows_a_chain_of_views_past_a_nearer_stranger():
    def views(axis, angles):
        return [np.cos(angle) * np.eye(3)[0] + np.sin(angle) * np.eye(3)[axis] for angle in np.radians(angles)]

    candidates = np.array(views(1, [10, 20, 30, 40, 50]) + views(2, [45, 46, 47]))
    assert Reranker("neighbours")(np.eye(3)[0], candidates)[0].tolist() == list(range(8))


@pytest.mark.parametrize("method", ["expansion", "superglobal", "neighbours"])
def test_a_shortlist_of_copies_of_the_query_has_finite_scores(method):
    query = unit(np.ones(12, np.float32))
    np.testing.assert_allclose(Reranker(method)(query, np.tile(query, (30, 1)))[1].max(), 1, atol=0.1)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    (file := tmp_path_factory.mktemp("parts") / "own_rerankers.py").write_text(
        "def column(query, candidates, at): return list(candidates[:, at])\n"
        "def matrix(query, candidates): return candidates\n"
        "def short(query, candidates): return candidates[1:, 0]\n"
        "def nan(query, candidates): return candidates[:, 0] * float('nan')\n"
        "def nothing(query, candidates): pass\n"
        "def lonely(query): pass\n"
        "number = 3\n"
    )
    return file


def test_a_function_from_outside_is_given_its_options_and_decides_the_order(own):
    query, candidates = shortlist(9, seed=0)
    reranker = Reranker(RerankConfig(f"{own}:column", {"at": 2, "depth": 9}))
    order, scores, _ = reranker(query, candidates)
    assert scores.tolist() == sorted(candidates[:, 2], reverse=True) == candidates[order, 2].tolist()
    assert reranker.depth == 9 and not Reranker.needs_photos(reranker.config)


@pytest.mark.parametrize(
    ("name", "fault"), [("matrix", r"\(9, 12\)"), ("short", r"\(8,\)"), ("nan", "NaN"), ("nothing", "NoneType")]
)
def test_scores_that_cannot_be_ranked_are_refused_by_the_functions_name(own, name, fault):
    with pytest.raises(UserError, match=f"own_rerankers.py:{name} must return.*{fault}"):
        Reranker(f"{own}:{name}")(*shortlist(9, seed=0))


@pytest.mark.parametrize(
    ("name", "options", "fault"),
    [
        ("best", {}, "superglobal"),
        ("superglobal", {"alpha": 1}, "options are: k, beta"),
        ("superglobal", {"k": 0}, r">= 1.*\.k"),
        ("local", {"damping": 1}, "damping"),
        ("expansion", {"alpha": "high"}, "alpha"),
        ("expansion", {"depth": 0}, "depth"),
        (None, {"k": 3}, "--rerank"),
        (":column", {}, "column.*options are: at"),
        (":lonely", {}, "lonely"),
        (":number", {}, "must be a function"),
    ],
)
def test_a_method_or_option_that_cannot_work_is_refused_before_any_search(own, name, options, fault):
    with pytest.raises(UserError, match=fault):
        choose_rerank(f"{own}{name}" if name and name[0] == ":" else name, options, None)


def test_a_recipes_options_hold_only_for_its_own_method():
    config = recipe("paper", {"rerank": {"name": "superglobal", "options": {"k": 3, "beta": 0.2}}})
    assert choose_rerank(None, None, config) == config.rerank
    for name in (None, "superglobal"):
        assert choose_rerank(name, {"k": 4}, config) == RerankConfig("superglobal", {"k": 4, "beta": 0.2})
    assert choose_rerank("neighbours", None, config) == RerankConfig("neighbours")
    assert choose_rerank("none", None, config) is choose_rerank(None, None, None) is None


def test_local_matching_lifts_the_right_photo_over_one_made_of_the_same_tiles(tiny_model, tmp_path):
    rng = np.random.default_rng(0)
    tiles = rng.integers(0, 256, (64, 2, 2, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    for name, order in {"shuffled": rng.permutation(64), "right": np.arange(64)}.items():
        Image.fromarray(np.vstack([np.hstack(row) for row in tiles[order].reshape(8, 8, 16, 16, 3)])).save(
            tmp_path / f"{name}.png"
        )
    model, photos = load(tiny_model), [Photo(tmp_path / "shuffled.png"), Photo(tmp_path / "right.png")]
    model.image = ImageConfig((128,))
    query, candidates = shortlist(2, seed=0)

    assert Reranker("neighbours")(query, candidates)[0].tolist() == [0, 1]
    assert Reranker("local", Describer(model))(query, candidates, photos[1], photos)[0].tolist() == [1, 0]
    only_first = Reranker(RerankConfig("local", {"matched": 1}), Describer(model))
    assert only_first(query, candidates, photos[1], photos)[0].tolist() == [0, 1]
    with pytest.raises(UserError, match="gone"):
        Matcher(Describer(model))(photos[0], [Photo(tmp_path / "gone.png")])
