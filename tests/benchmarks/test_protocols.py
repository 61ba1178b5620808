"""Every protocol against literal loops, with the ground truth read here a second time."""

import pickle
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from landmark_retrieval import evaluate
from landmark_retrieval.benchmarks import protocols
from landmark_retrieval.benchmarks.ground_truth import PublishedCounts
from landmark_retrieval.evaluation import ranks

KINDS = "random", "perfect", "reversed", "truncated", "tied"


def trapezoids(ranked, positives, ignored):
    area, hits, seen, recall, precision = 0, 0, 0, 0, 1
    for name in ranked:
        if name not in ignored:
            hits, seen = hits + (name in positives), seen + 1
            area += (hits / len(positives) - recall) * (precision + hits / seen) / 2
            recall, precision = hits / len(positives), hits / seen
    return 100 * area


def plain(ranked, positives, divisor):
    total, hits = 0, 0
    for seen, name in enumerate(ranked, start=1):
        if name in positives:
            hits += 1
            total += hits / seen
    return 100 * total / divisor


def precision(ranked, positives, ignored, k):
    hits = 0
    for seen, name in enumerate([name for name in ranked if name not in ignored][:k], start=1):
        hits += name in positives
        if hits == len(positives):
            return 100 * hits / seen
    return 100 * hits / k


def ground_truth(name, data):
    """The database's names, and for each query and setting its positives and ignored photos."""
    if name == "holidays":
        photos = sorted(file[:6] for file in (data / "holidays/holidays_images.dat").read_text().split())
        scenes = {query: {photo for photo in photos if photo[:4] == query[:4]} for query in photos if query[4:] == "00"}
        return photos, {query: {"all": (scene - {query}, {query})} for query, scene in scenes.items()}
    labels = pickle.loads((data / f"revisited/gnd_r{name.removeprefix('r')}.pkl").read_bytes())
    truth = {}
    if name.startswith("r"):
        for query, entry in zip(labels["qimlist"], labels["gnd"], strict=True):
            easy, hard, junk = ({labels["imlist"][row] for row in entry[kind]} for kind in ("easy", "hard", "junk"))
            truth[query] = {"easy": (easy, junk | hard), "medium": (easy | hard, junk), "hard": (hard, junk | easy)}
        return labels["imlist"], truth
    folder = data / {"oxford5k": "oxford/gt_files_170407", "paris6k": "paris/paris_120310"}[name]
    for query in sorted(path.name.removesuffix("_query.txt") for path in folder.glob("*_query.txt")):
        good, ok, junk = (set((folder / f"{query}_{kind}.txt").read_text().split()) for kind in ("good", "ok", "junk"))
        truth[query] = {"all": (good | ok, junk)}
    return sorted(labels["imlist"] + labels["qimlist"]), truth


def scores_of(kind, photos, truth):
    """(photos, queries) whole numbers."""
    rng = np.random.default_rng(0)
    positives = [set().union(*(positives for positives, _ in settings.values())) for settings in truth.values()]
    right = np.array([[photo in each for each in positives] for photo in photos])
    noise = rng.integers(1, 10_000, right.shape)
    return {
        "random": noise,
        "perfect": noise + 10_000 * right,
        "reversed": noise + 10_000 * ~right,
        "truncated": noise + 300 * right * rng.integers(0, 40, right.shape),
        "tied": noise % 3 + right,
    }[kind]


def score(name, folder, kind, photos, truth, tmp_path):
    """Our result and the rankings that it should have scored. Short lists go in as lists, the rest as descriptors."""
    scores = scores_of(kind, photos, truth)
    rankings = [[photos[row] for row in np.argsort(-column, kind="stable")] for column in scores.T]
    if kind == "truncated":
        rankings = [ranked[: 3 + 11 * (number % 13)] for number, ranked in enumerate(rankings)]
        lines = (f"{query},{' '.join(ranked)}\n" for query, ranked in zip(truth, rankings, strict=True))
        (tmp_path / "lists.csv").write_text("id,images\n" + "".join(lines))
        return evaluate(name, folder, rankings=tmp_path / "lists.csv").results[0], rankings
    # A last value of 2^30 makes every length exactly that in float32, so the cosines keep the order and the ties.
    np.save(tmp_path / "photos.npy", np.c_[scores, np.full(len(photos), 2**30)].astype(np.float32))
    np.save(tmp_path / "queries.npy", np.eye(len(truth), len(truth) + 1, dtype=np.float32))
    evaluation = evaluate(name, folder, descriptors=tmp_path / "photos.npy", query_descriptors=tmp_path / "queries.npy")
    return evaluation.results[0], rankings


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("oxford5k", "oxford"),
        ("paris6k", "paris"),
        ("holidays", "holidays"),
        ("roxford5k", "revisited"),
        ("rparis6k", "revisited"),
    ],
)
def test_published_benchmarks_score_as_literal_loops_do(name, folder, kind, shared_data, tmp_path):
    photos, truth = ground_truth(name, shared_data)
    result, rankings = score(name, shared_data / folder, kind, photos, truth, tmp_path)
    assert not result.subset
    assert not [note for note in result.notes if "differ" in note]
    assert bool(result.published) == (kind != "truncated" or result.ranked == len(photos)) * (name[0] != "r")
    for setting, found in result.settings.items():
        cases = {
            query: (ranked, *truth[query][setting])
            for query, ranked in zip(truth, rankings, strict=True)
            if truth[query][setting][0]
        }
        expected = {query: trapezoids(*case) for query, case in cases.items()}
        assert {each.query: each.ap for each in result.per_query if each.setting == setting} == pytest.approx(expected)
        assert found.map == pytest.approx(100 if kind == "perfect" else fmean(expected.values()))
        assert found.queries == (68 if (name, setting) == ("roxford5k", "easy") else len(truth))
        assert found.landmarks == (500 if name == "holidays" else 11)
        for k in (1, 5, 10) if name.startswith("r") else ():
            assert found.metrics[f"mP@{k}"] == pytest.approx(fmean(precision(*case, k) for case in cases.values()))
    assert result.map == result.settings["medium" if name.startswith("r") else "all"].map


@pytest.mark.parametrize("kind", KINDS)
def test_gldv2_scores_the_first_hundred_by_usage(kind, tmp_path, monkeypatch):
    small = replace(protocols.PROTOCOLS["gldv2"], whole=PublishedCounts(6, 400))
    monkeypatch.setitem(protocols.PROTOCOLS, "gldv2", small)
    monkeypatch.setattr(ranks, "_SCORES_AT_ONCE", 4 * 400)  # two passes, as the real size takes several
    photos = [f"{number:012}e{number % 7:03}" for number in range(400)]  # ids that look like numbers
    sizes = dict(zip([f"f{number:015}" for number in range(6)], (1, 3, 150, 120, 40, 2), strict=True))
    truth = {
        query: {("public", "private")[number % 2]: (set(photos[number::2][:size]), set())}
        for number, (query, size) in enumerate(sizes.items())
    }
    rows = [f"{query},{' '.join(each[usage][0])},{usage.title()}" for query, each in truth.items() for usage in each]
    for folder, file, lines in [
        ("ground_truth", "retrieval_solution_v2.1.csv", ["id,images,Usage", f"{'a' * 16},None,Ignored", *rows]),
        ("metadata", "index.csv", ["id", *photos]),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text("\n".join(lines))
    result, rankings = score("gldv2", tmp_path, kind, photos, truth, tmp_path)
    aps = [
        plain(ranked[:100], positives, min(len(positives), 100))
        for ranked, settings in zip(rankings, truth.values(), strict=True)
        for positives, _ in settings.values()
    ]
    assert result.settings["public"].map == pytest.approx(fmean(aps[::2]))
    assert result.map == result.settings["private"].map == pytest.approx(fmean(aps[1::2]))


def test_a_folder_scores_each_photo_against_the_rest(photo_classes, tmp_path):
    names = sorted(path.relative_to(photo_classes).as_posix() for path in photo_classes.glob("*/*.jpg"))
    rows = np.random.default_rng(0).normal(size=(24, 3))
    np.save(tmp_path / "rows.npy", rows[::-1])
    (tmp_path / "rows.txt").write_text("\r\n".join(name.replace("/", "\\") for name in names[::-1]))
    found = evaluate("folder", photo_classes, descriptors=tmp_path / "rows.npy").results[0].settings["all"]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rankings = [[row for row in np.argsort(-rows @ rows[query]) if row != query] for query in range(24)]
    classes = [{row for row in range(24) if row // 4 == query // 4} for query in range(24)]
    assert found.map == pytest.approx(fmean(plain(*pair, 3) for pair in zip(rankings, classes, strict=True)))
    for k in (1, 5, 10):
        hits = [bool(right & set(ranked[:k])) for ranked, right in zip(rankings, classes, strict=True)]
        assert found.metrics[f"Recall@{k}"] == pytest.approx(100 * fmean(hits))


def test_distractors_rank_as_in_a_full_sort_and_lose_ties(shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr(ranks, "_VALUES_AT_ONCE", 71 * 300)
    photos, truth = ground_truth("roxford5k", shared_data)
    everything = [*photos, *range(2000)]
    scores = scores_of("tied", everything, truth)
    rows = np.c_[scores, np.full(len(scores), 2**30)].astype(np.float32)
    for name, part in {"photos": rows[:-2000], "more": rows[-2000:], "queries": np.eye(70, 71)}.items():
        np.save(tmp_path / name, part)
    evaluation = evaluate(
        "roxford5k",
        shared_data / "revisited",
        descriptors=tmp_path / "photos.npy",
        query_descriptors=tmp_path / "queries.npy",
        distractors=tmp_path / "more.npy",
    )
    rankings = ([everything[row] for row in np.argsort(-column, kind="stable")] for column in scores.T)
    aps = [trapezoids(ranked, *each["medium"]) for ranked, each in zip(rankings, truth.values(), strict=True)]
    assert evaluation.map == pytest.approx(fmean(aps))
    assert evaluation.results[0].label == "roxford5k + 2,000"
