import json
from itertools import combinations

import numpy as np
import pytest

from eval.inputs.generated_stores import change_store, row_name, unit, write_store
from landmark_retrieval import UserError, cli, export, open_store

DIM = 1024


def views(rng, count, cosine):
    """Photos of one place, any two of which score about `cosine`, or the geometric mean of theirs."""
    place, noise = unit(rng.standard_normal((1, DIM))), unit(rng.standard_normal((count, DIM)))
    cosine = np.reshape(cosine, (-1, 1))
    return np.sqrt(cosine) * place + np.sqrt(1 - cosine) * noise


def stored(path, photos):
    """A store of `{name: descriptor}`."""
    write_store(path, DIM, np.eye(1, DIM, dtype=np.float32), path.parent)
    change_store(
        open_store(path), zip(photos, np.float32(unit(np.array([*photos.values()]))), strict=True), [row_name(0)]
    )
    return path


def named(prefix, rows):
    return {f"{prefix}{number}.jpg": row for number, row in enumerate(rows)}


def exported(store, **options):
    summary = export(store, format="pairs", out=store.parent / "pairs.txt", **options).pairs
    return summary, {frozenset(line.split()) for line in (store.parent / "pairs.txt").read_text().splitlines()}


@pytest.fixture
def mixed():
    rng = np.random.default_rng(0)
    return named("a", views(rng, 12, 0.7)) | named("b", views(rng, 8, 0.6)) | named("x", views(rng, 3, 0))


def test_pairs_with_strangers_are_left_out_and_reported(mixed, tmp_path, capsys):
    store, out = stored(tmp_path / "store", mixed), tmp_path / "pairs.txt"
    summary, pairs = exported(store)
    assert pairs == {frozenset(pair) for pair in combinations(mixed, 2) if pair[0][0] == pair[1][0] != "x"}
    everything = exported(store, keep_all=True)
    assert everything[1] > pairs and everything[0][2:] == (0, [], [23])
    assert summary[1:] == (66 + 28, len(everything[1]) - 94, ["x0.jpg", "x1.jpg", "x2.jpg"], [12, 8])
    assert cli.main(["export", str(store), "--format", "pairs", "--out", str(out), "--scores"]) == 0
    assert (
        "groups: 2. Photos in the largest: 12, 8.\nMatched nothing: x0.jpg, x1.jpg, x2.jpg." in capsys.readouterr().out
    )
    assert json.loads((tmp_path / "pairs.txt.json").read_text())["unmatched"] == summary.unmatched
    for one, other, score in map(str.split, out.read_text().splitlines()):
        assert float(score) == pytest.approx(np.prod(unit(np.array([mixed[one], mixed[other]])), 0).sum(), abs=1e-4)


def test_a_query_of_another_place_gets_no_pairs(mixed, tmp_path):
    queries = {name: mixed.pop(name) for name in ("a0.jpg", "a1.jpg", "b0.jpg", "x0.jpg")}
    summary, pairs = exported(stored(tmp_path / "store", mixed), queries=stored(tmp_path / "asked", queries))
    assert pairs == {frozenset([one, other]) for one in queries for other in mixed if one[0] == other[0] != "x"}
    assert (summary.unmatched, summary.groups) == (["x0.jpg"], None)


@pytest.mark.parametrize("cosines", [(0.9, 0.95), (0.4, 0.8), (0.1, 0.6), (0.1, 0.2)])
@pytest.mark.parametrize("count", [2, 5, 40])
def test_a_single_place_stays_whole_however_its_model_scores_them(tmp_path, cosines, count):
    rng = np.random.default_rng(0)
    summary, _ = exported(stored(tmp_path / "store", named("a", views(rng, count, rng.uniform(*cosines, count)))))
    assert summary.groups == [count]
    # Where the poorest views score a sixth of the best, they keep only their better pairs.
    assert summary.left_out == 0 or cosines == (0.1, 0.6)


def test_copies_do_not_make_other_views_look_hopeless(tmp_path):
    rows = np.repeat(views(np.random.default_rng(0), 6, 0.45), 3, axis=0)
    assert exported(stored(tmp_path / "store", named("a", rows)))[0].pairs == 18 * 17 // 2


def test_a_sequence_pairs_frames_in_order_and_retrieval_closes_the_loop(tmp_path):
    rng = np.random.default_rng(0)
    street = rng.standard_normal((80, DIM))
    walk = np.array([street[start : start + 20].sum(axis=0) for start in range(60)]) / 20**0.5
    walk[59] = walk[0] + rng.standard_normal(DIM)  # it scores 0.7, less than the five frames behind frame 0
    walk[30] = rng.standard_normal(DIM)  # a bus goes by
    store = stored(tmp_path / "store", named("one/", walk) | named("two/", views(rng, 3, 0.9)))
    _, pairs = exported(store, sequence=2, top=1)
    in_order = [(f"one/{a}.jpg", f"one/{b}.jpg") for a in range(60) for b in range(a + 1, min(a + 3, 60))]
    assert pairs >= {*map(frozenset, in_order), frozenset(["one/0.jpg", "one/59.jpg"])}
    assert all(len({name[:3] for name in pair}) == 1 for pair in pairs)
    lines = (tmp_path / "pairs.txt").read_text().splitlines()
    assert len(lines) == len(pairs) <= len(in_order) + 3 + 63


@pytest.mark.parametrize("options", [{"sequence": 0}, {"sequence": 2, "queries": "asked"}])
def test_a_sequence_that_makes_no_sense_is_refused(tmp_path, options):
    with pytest.raises(UserError, match="--sequence"):
        exported(tmp_path / "store", **options)
