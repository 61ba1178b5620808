import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest

from landmark_retrieval import UserError, cli, compare, evaluate, extract

ORIGIN = np.array([700_000, 5_700_000])


def literal_recall(database, queries, rows, query_rows, radius=25):
    hits = {"1": 0, "5": 0, "10": 0}
    for position, query in zip(queries, query_rows, strict=True):
        cosines = [query @ row / np.linalg.norm(row) for row in rows]
        ranking = sorted(range(len(rows)), key=lambda photo: -cosines[photo])
        for depth in hits:
            hits[depth] += any(math.dist(position, database[photo]) <= radius for photo in ranking[: int(depth)])
    return {depth: pytest.approx(100 * count / len(queries)) for depth, count in hits.items()}


def write_part(folder, part, positions, columns="easting,northing"):
    lines = [f"{part}/{row}.jpg,{','.join(map(str, np.atleast_1d(at)))}" for row, at in enumerate(positions)]
    (folder / f"{part}.csv").write_text("\n".join([f"path,{columns}", *lines]))


def save(folder, rows, query_rows):
    """As VPR-methods-evaluation saves them."""
    np.save(folder / "database_descriptors.npy", rows)
    np.save(folder / "queries_descriptors.npy", query_rows)
    return folder / "database_descriptors.npy"


@pytest.fixture
def street(tmp_path):
    """Positions along 2 km, where some queries have no photo near, and descriptors that vary along it."""
    rng = np.random.default_rng(0)
    database, queries = (rng.integers(0, (2000, 30), (count, 2)) + ORIGIN for count in (90, 60))
    queries[0] = database[0] + (15, 20)
    waves = rng.normal(0, 0.02, (2, 24))
    rows, query_rows = (np.sin((at - ORIGIN) @ waves) + rng.normal(0, 0.7, (len(at), 24)) for at in (database, queries))
    query_rows[0] = rows[0]
    write_part(tmp_path, "database", database)
    write_part(tmp_path, "queries", queries)
    return database, queries, rows, query_rows


@pytest.mark.parametrize("radius", [None, 10, 60.5])
def test_recall_equals_a_literal_loop(radius, street, tmp_path, capsys):
    options = [f"--descriptors={save(tmp_path, *street[2:])}", "--json", *[f"--radius={radius}"] * bool(radius)]
    assert not cli.main(["evaluate", "places", str(tmp_path), *options])
    found = json.loads(capsys.readouterr().out)
    assert found["recall"] == literal_recall(*street, radius or 25)
    assert 0 < found["map"] == found["recall"]["1"] < found["recall"]["10"]
    assert (found["queries"], found["subset"], found["protocol"]["radius"]) == (60, False, f"{radius or 25} m")
    hopeless = sum(min(math.dist(query, photo) for photo in street[0]) > (radius or 25) for query in street[1])
    assert any(f"count as misses ({hopeless})" in note for note in found["notes"]) == (hopeless > 0)


def test_folders_of_named_photos_score_the_same(street, tmp_path):
    orders = []
    for part, positions in zip(("database", "queries"), street, strict=False):
        names = [f"@{east}.00@{north}.00@30@U@@@{row}@.jpg" for row, (east, north) in enumerate(positions)]
        (tmp_path / "test" / part).mkdir(parents=True)
        for name in names:
            (tmp_path / "test" / part / name).write_text("a stand-in, the same for all")
        orders.append(np.argsort(names))
    descriptors = save(tmp_path / "test", street[2][orders[0]], street[3][orders[1]])
    assert evaluate("places", tmp_path / "test", descriptors=descriptors).recall == literal_recall(*street)
    (tmp_path / "queries.csv").unlink()
    with pytest.raises(UserError, match=r"Did you mean .*test\?"):
        evaluate("places", tmp_path, descriptors=descriptors)


def test_photos_without_a_position_are_left_out_of_descriptors_and_of_hlocs_pairs(street, tmp_path):
    database, queries, rows, query_rows = street
    write_part(tmp_path, "database", [(0, 0), *database[1:]])
    write_part(tmp_path, "queries", [*queries[:-1], ("", "")])
    expected = literal_recall(database[1:], queries[:-1], rows[1:], query_rows[:-1])
    (result,) = evaluate("places", tmp_path, descriptors=save(tmp_path, rows, query_rows)).results
    assert (result.recall, result.queries, result.photos) == (expected, 59, 89)
    assert sum("without a position" in note for note in result.notes) == 2
    best = np.argsort(-query_rows @ rows.T / np.linalg.norm(rows, axis=1))[:, :11]
    pairs = (f"queries/{query}.jpg database/{photo}.jpg\n" for query, top in enumerate(best) for photo in top)
    (tmp_path / "pairs.txt").write_text("".join(pairs))
    assert evaluate("places", tmp_path, rankings=tmp_path / "pairs.txt").recall == expected
    code = "import sys, landmark_retrieval as l; l.evaluate('places', '.', rankings='pairs.txt'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "torch" not in imported


@pytest.mark.parametrize("in_names", [False, True])
def test_the_radius_of_a_sequence_is_in_frames(in_names, tmp_path):
    for part in "database", "queries":
        (tmp_path / part).mkdir()
        if not in_names:
            write_part(tmp_path, part, range(20), "frame")
        for frame in range(20 * in_names):
            (tmp_path / part / f"cam2_{frame:03}.jp2").touch()
    descriptors = save(tmp_path, np.eye(20, 21), np.eye(20, 21)[np.minimum(np.arange(20) + 3, 19)])
    scored = [evaluate("places", tmp_path, descriptors=descriptors, radius=r, frames=in_names) for r in (0, 2, 3)]
    assert [each.recall["1"] for each in scored] == [5, 15, 100]
    assert scored[1].results[0].protocol["radius"] == "2 frames"
    assert "only 2 stretches" in scored[1].results[0].notes[0]


def test_more_frames_of_the_same_streets_do_not_narrow_the_interval(tmp_path):
    database, intervals = ORIGIN + np.arange(12)[:, None] * 1000, []
    write_part(tmp_path, "database", database)
    for frames in 1, 15:
        write_part(tmp_path, "queries", [place + step for place in database for step in range(frames)])
        found = np.eye(12, 13)[[0, 1, 2, 3, 4, 5, 0, 0, 0, 0, 0, 0]].repeat(frames, axis=0)
        score = evaluate("places", tmp_path, descriptors=save(tmp_path, np.eye(12, 13), found)).results[0].settings
        assert (score["all"].map, score["all"].landmarks) == (50, 12)
        intervals.append(score["all"].interval)
    assert intervals[1] == pytest.approx(intervals[0])


def test_compare_pairs_each_recall_and_refuses_another_radius(street, tmp_path):
    database, queries, rows, query_rows = street
    evaluate("places", tmp_path, descriptors=save(tmp_path, rows, query_rows), out=tmp_path / "before.json")
    nearest = [min(range(90), key=lambda photo: math.dist(query, database[photo])) for query in queries]
    after = evaluate("places", tmp_path, descriptors=(descriptors := save(tmp_path, rows, rows[nearest])))
    found = compare(tmp_path / "before.json", after).differences
    assert {each.metric.removeprefix("Recall@"): each.first for each in found} == literal_recall(*street)
    assert [each.second for each in found] == list(literal_recall(database, queries, rows, rows[nearest]).values())
    assert (found[0].real, found[0].groups) == (True, "stretches")
    with pytest.raises(UserError, match="and radius"):
        compare(after, evaluate("places", tmp_path, descriptors=descriptors, radius=50))


def test_a_model_its_stores_and_a_reranker_are_scored(tiny_model, photo_classes, tmp_path):
    for part, view in ("database", 0), ("queries", 1):
        (tmp_path / part).mkdir()
        for place in range(6):
            shutil.copy(photo_classes / f"class_{place}/{view}.jpg", tmp_path / f"{part}/{place}.jpg")
        write_part(tmp_path, part, [(60 + place, 179.9999 * (-1) ** view) for place in range(6)], "lat,lon")
        extract(tmp_path / part, model=tiny_model, out=tmp_path / f"{part}_store")
    (tmp_path / "worst.py").write_text("def first(query, candidates):\n    return -(candidates @ query)\n")
    by_model = evaluate("places", tmp_path, model=tiny_model)
    stores = {"descriptors": tmp_path / "database_store", "query_descriptors": tmp_path / "queries_store"}
    assert by_model.recall == evaluate("places", tmp_path, **stores).recall == {"1": 100, "5": 100, "10": 100}
    reversed_ = evaluate("places", tmp_path, model=tiny_model, rerank=f"{tmp_path}/worst.py:first")
    assert reversed_.recall == {"1": 0, "5": 0, "10": 100}


def test_photos_outside_a_linked_folder_are_found(tiny_model, photo_classes, tmp_path):
    (real := tmp_path / "deep/down").mkdir(parents=True)
    (tmp_path / "link").symlink_to(real)
    for part, view in ("database", 0), ("queries", 1):
        rows = [f"{photo_classes}/class_{place}/{view}.jpg,700000,{5_700_000 + 100 * place}" for place in range(3)]
        (real / f"{part}.csv").write_text("\n".join(["path,easting,northing", *rows]))
    assert evaluate("places", tmp_path / "link", model=tiny_model).recall["1"] == 100


def test_a_query_does_not_find_itself(tmp_path):
    write_part(tmp_path, "database", [ORIGIN, ORIGIN + 1, ORIGIN + 500])
    (tmp_path / "queries.csv").write_text(f"path,easting,northing\n{tmp_path}/database/0.jpg,700000,5700000")
    rows = np.array([[1, 0], [0, 1], [1, 0.1]])
    assert evaluate("places", tmp_path, descriptors=save(tmp_path, rows, rows[:1])).results[0].per_query[0].rank == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("places", {"radius": -1}, "--radius must be"),
        ("places", {"radius": math.nan}, "--radius must be"),
        ("places", {"frames": True}, "Leave out --frames"),
        ("places", {"radius": 0.01}, "No query in"),
        ("places", {"benchmark_options": {"reach": 3}}, "Its options are: radius, frames"),
        ("holidays", {"radius": 25}, "--radius is for places"),
    ],
)
def test_wrong_options_are_refused(name, options, message, street, tmp_path):
    with pytest.raises(UserError, match=message):
        evaluate(name, tmp_path, descriptors=save(tmp_path, *street[2:]), **options)


def test_a_subset_keeps_the_queries_whose_right_photos_are_gone(street, tmp_path):
    database, queries, rows, query_rows = street
    (tmp_path / "database_descriptors.txt").write_text("\n".join(f"database/{row}.jpg" for row in range(30)))
    descriptors = save(tmp_path, rows[:30], query_rows)
    with pytest.raises(UserError, match="30 of the 90 photos"):
        evaluate("places", tmp_path, descriptors=descriptors)
    found = evaluate("places", tmp_path, descriptors=descriptors, subset=True)
    assert found.recall == literal_recall(database[:30], queries, rows[:30], query_rows)
