import json
import shutil

import numpy as np
import pytest

from landmark_retrieval import UserError, cli, compare, evaluate
from landmark_retrieval.ranking.recognition import recognise_descriptors


def literal_gap(shows, guesses):
    """`shows` has each id's right labels, and `guesses` a label and a confidence for some ids."""
    total, right = 0, 0
    by_confidence = sorted(sorted(shows.keys() & guesses.keys()), key=lambda photo: -guesses[photo][1])
    for seen, photo in enumerate(by_confidence, 1):
        if guesses[photo][0] in shows[photo]:
            right += 1
            total += right / seen
    return pytest.approx(100 * total / sum(map(bool, shows.values())))


def submission(folder, guesses, photos):
    rows = [f"{photo},{' '.join(map(str, guesses.get(photo, ())))}" for photo in photos]
    (folder / "submission.csv").write_text("\n".join(["id,landmarks", *rows]))
    return folder / "submission.csv"


def solution(folder, shows, usages):
    rows = [f"{photo},{' '.join(shows[photo])},{usage}" for photo, usage in zip(shows, usages, strict=True)]
    (folder / "ground_truth").mkdir()
    (folder / "ground_truth/recognition_solution_v2.1.csv").write_text("\n".join(["id,landmarks,Usage", *rows]))


@pytest.fixture
def own_set(tmp_path):
    """Twelve landmarks. Of 60 queries, some have no label and some have one that the database lacks."""
    labels = {f"q{number:02}": f"tower {number % 20}" if number % 20 < 16 else "" for number in range(60)}
    (tmp_path / "queries.csv").write_text("path,label\n" + "".join(f"{q}.jpg,{label}\n" for q, label in labels.items()))
    (tmp_path / "database.csv").write_text("path,label\n" + "".join(f"d{n}.jpg,tower {n % 12}\n" for n in range(48)))
    return {query: [label] if int(query[1:]) % 20 < 12 else [] for query, label in labels.items()}


@pytest.mark.parametrize("seed", range(3))
def test_a_kaggle_submission_scores_as_a_literal_loop_does(seed, tmp_path, capsys):
    rng = np.random.default_rng(seed)
    photos = [rng.bytes(8).hex() for _ in range(200)]
    shows = {photo: list(map(str, rng.choice(5, rng.choice([0, 0, 1, 2]), replace=False))) for photo in photos}
    guesses = {photo: (str(rng.integers(5)), rng.integers(-2, 9) / 4) for photo in photos[20:]}  # with many ties
    solution(tmp_path, shows, usages := rng.choice(["Public", "Private", "Ignored"], 200))
    predictions = submission(tmp_path, guesses, photos[10:])
    assert not cli.main(["evaluate", "gldv2-recognition", str(tmp_path), f"--predictions={predictions}", "--json"])
    found = json.loads(capsys.readouterr().out)
    for usage in "Public", "Private":
        expected = literal_gap({photo: shows[photo] for photo in np.array(photos)[usages == usage]}, guesses)
        assert found["settings"][usage.lower()]["map"] == expected
    assert (found["metric"], found["map"]) == ("GAP", expected)
    assert "taken as unanswered" in found["notes"][0]


def test_descriptors_of_an_own_set_are_scored_by_their_guesses(own_set, tmp_path):
    rng = np.random.default_rng(0)
    rows = np.eye(20, 32)[[*np.arange(48) % 12, *np.arange(60) % 20]] + rng.normal(0, 0.2, (108, 32))
    np.save(tmp_path / "database_descriptors.npy", 3 * rows[:48])
    np.save(tmp_path / "queries_descriptors.npy", rows[48:])
    rows = np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    found = recognise_descriptors(rows[48:], rows[:48], [f"tower {number % 12}" for number in range(48)])
    guesses = {query: (each.label, each.confidence) for query, each in zip(own_set, found, strict=True)}
    scored = evaluate("recognition", tmp_path, descriptors=tmp_path / "database_descriptors.npy")
    assert 30 < scored.map < 99
    assert scored.map == literal_gap(own_set, guesses)
    assert scored.map == evaluate("recognition", tmp_path, predictions=submission(tmp_path, guesses, own_set)).map


def test_confident_answers_for_distractors_cost_and_compare_sees_it(own_set, tmp_path):
    def scored(for_distractors, **options):
        guesses = {
            query: (shows[0], 0.5) if shows else ("tower 0", for_distractors) for query, shows in own_set.items()
        }
        found = evaluate("recognition", tmp_path, predictions=submission(tmp_path, guesses, own_set), **options)
        assert found.map == literal_gap(own_set, guesses)
        return found

    rash, careful = scored(0.9, out=tmp_path / "rash.json", report=tmp_path / "rash.html"), scored(0.1)
    low, high = rash.results[0].settings["all"].interval
    assert low < rash.map < high < careful.map == 100
    (gain,), (same,) = compare(tmp_path / "rash.json", careful).differences, compare(rash, rash).differences
    assert (gain.difference, gain.real, same.real, same.p_value) == (pytest.approx(100 - rash.map), True, False, 1)
    assert "shows no landmark; answered tower 0 with confidence 0.90: wrong" in (tmp_path / "rash.html").read_text()


def test_a_model_is_scored_on_folders_and_on_gldv2s_layout(tiny_model, photo_classes, tmp_path):
    def place(label, view, path):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo_classes / f"class_{label}/{view}.jpg", tmp_path / path)

    ids = [[f"abc{label:012}{view}" for view in range(4)] for label in range(6)]
    for label in range(6):
        place(label, 0, f"own/queries/{label}/0.jpg")
        place(label, 0, f"gldv2/test/a/b/c/{ids[label][0]}.jpg")
        for view in range(1, 4) if label < 4 else ():
            place(label, view, f"own/database/{label}/{view}.jpg")
            place(label, view, f"gldv2/train/a/b/c/{ids[label][view]}.jpg")
    rows = [f"{label},{' '.join(ids[label][1:])}" for label in range(4)]
    (tmp_path / "gldv2/train_clean.csv").write_text("\n".join(["landmark_id,images", *rows]))
    solution(tmp_path / "gldv2", {ids[label][0]: [str(label)] * (label < 4) for label in range(6)}, ["Private"] * 6)
    for name, folder in ("recognition", "own"), ("gldv2-recognition", "gldv2"):
        (result,) = evaluate(name, tmp_path / folder, model=tiny_model).results
        assert (result.settings[result.headline].metrics, result.photos) == ({"accuracy": 100}, 12)
        assert [score.positives for score in result.per_query] == [1, 1, 1, 1, 0, 0]
    (tmp_path / f"gldv2/train/a/b/c/{ids[0][1]}.jpg").unlink()
    with pytest.raises(UserError, match="11 of the 12 photos"):
        evaluate("gldv2-recognition", tmp_path / "gldv2", model=tiny_model)
    guesses = {f"{label}/0": (str(label), 1 - label / 10) for label in (1, 5)}
    by_path = evaluate("recognition", tmp_path / "own", predictions=submission(tmp_path, guesses, guesses))
    assert by_path.map == 25
    with pytest.raises(UserError, match="could be any of"):
        evaluate("recognition", tmp_path / "own", predictions=submission(tmp_path, {}, ["0"]))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("q00,tower", {}, "line 2: 'tower' must be a label and a confidence"),
        ("q00,tower 0 nan", {}, "must be a label and a confidence"),
        ("q00,\nq00.jpg,", {}, "line 3.*comes twice"),
        ("d1,", {}, "'d1' is not a query"),
        ("", {}, "lists no queries"),
        ("q00,", {"name": "folder"}, "--predictions is for recognition"),
        ("q00,", {"predictions": None, "descriptors": "x.npy", "rerank": "neighbours"}, "--rerank is not for"),
    ],
)
def test_faults_in_a_submission_are_named(rows, options, message, own_set, tmp_path):
    (tmp_path / "bad.csv").write_text(f"id,landmarks\n{rows}")
    with pytest.raises(UserError, match=message):
        evaluate(**{"name": "recognition", "dir": tmp_path, "predictions": tmp_path / "bad.csv", **options})
