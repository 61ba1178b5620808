import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import Describer, Photo, UserError, load
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.ranking.local_matching import Matcher, agreement
from landmark_retrieval.ranking.reranking import Reranker


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def shortlist(count, seed):
    query, *candidates = unit(np.random.default_rng(seed).normal(0.4, 1, (count + 1, 12)))
    return query, np.array(sorted(candidates, key=lambda candidate: -candidate @ query))


def literal_expansion(query, candidates):
    expanded = unit(query + sum(max(0, each @ query) ** 3 * each for each in candidates[:3]))
    return [each @ expanded for each in candidates]


def literal_superglobal(query, candidates):
    refined = []
    for index, own in enumerate(candidates):
        nearest = sorted(np.delete(candidates, index, axis=0), key=lambda other: -other @ own)[:9]
        refined.append(unit(own + sum(0.15 * max(0, other @ own) * other for other in nearest)))
    second = unit(np.max(sorted(refined, key=lambda each: -each @ query)[:10], axis=0))
    return [(query @ each + second @ each) / 2 for each in refined]


def literal_neighbours(query, candidates):
    photos, affinity = [query, *candidates], np.eye(len(candidates) + 1)
    for i, own in enumerate(photos):
        nearest = sorted(((own @ other, j) for j, other in enumerate(photos) if j != i), reverse=True)[:20]
        best, last = np.mean([s for s, _ in nearest[:2]]), nearest[-1][0]
        for s, j in nearest:
            affinity[i, j] = min(1, np.exp(20 * (s - best) / (1 - last)))
    links = np.sqrt(affinity * affinity.T)
    step = 0.9 * links / np.sqrt(np.outer(links.sum(axis=0), links.sum(axis=0)))
    reach = unit(np.sqrt(sum(np.linalg.matrix_power(step, length) for length in range(300))))
    return [(query @ each + 2 * reach[0] @ own) / 3 for each, own in zip(candidates, reach[1:], strict=True)]


@pytest.mark.parametrize("count", [1, 2, 8, 40])
@pytest.mark.parametrize(
    ("method", "literal"),
    [
        ("expansion", literal_expansion),
        ("superglobal", literal_superglobal),
        ("neighbours", literal_neighbours),
    ],
)
def test_each_method_follows_its_formula(method, literal, count):
    query, candidates = shortlist(count, seed=count)
    expected = np.array(literal(query, candidates))
    order, scores = Reranker(method)(query, candidates)
    np.testing.assert_allclose(scores, np.sort(expected)[::-1])
    np.testing.assert_allclose(scores, expected[order])


def test_neighbours_follows_a_chain_of_views_past_a_nearer_stranger():
    def views(axis, angles):
        return [np.cos(angle) * np.eye(3)[0] + np.sin(angle) * np.eye(3)[axis] for angle in np.radians(angles)]

    candidates = np.array(views(1, [10, 20, 30, 40, 50]) + views(2, [45, 46, 47]))
    assert Reranker("neighbours")(np.eye(3)[0], candidates)[0].tolist() == list(range(8))


@pytest.mark.parametrize("method", ["expansion", "superglobal", "neighbours"])
def test_a_shortlist_of_copies_of_the_query_has_finite_scores(method):
    query = unit(np.ones(12, np.float32))
    np.testing.assert_allclose(Reranker(method)(query, np.tile(query, (30, 1)))[1].max(), 1, atol=0.1)


def test_an_unknown_method_is_refused():
    with pytest.raises(UserError, match="superglobal"):
        Reranker("best")


def test_matches_count_only_where_their_layout_agrees():
    places, vectors = np.array(list(np.ndindex(12, 12)), float), np.eye(144)
    shuffled = np.random.default_rng(0).permutation(places)
    first = np.hstack([places, vectors])
    assert agreement(first, np.hstack([places + 5, vectors])) == pytest.approx(1)
    assert agreement(first, np.hstack([places, vectors])[:36]) == pytest.approx(36 / np.sqrt(144 * 36))
    assert agreement(first, np.hstack([3 * shuffled, vectors])) == 0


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
    with pytest.raises(UserError, match="gone"):
        Matcher(Describer(model))(photos[0], [Photo(tmp_path / "gone.png")])
