import numpy as np
import pytest

from landmark_retrieval import evaluate

DATABASE = {"a/1.jpg": (1, 0), "a/2.jpg": (0, 1), "b/1.jpg": (1, 0.5), "stray.jpg": (1, 0.1)}
QUERIES = {"a/1.jpg": (1, 0), "a/2.jpg": (1, 0), "b/1.jpg": (0, 1), "c/1.jpg": (1, 1), "stray.jpg": (1, 0.1)}


@pytest.mark.parametrize("as_tables", [False, True])
def test_queries_apart_search_only_the_database(as_tables, tmp_path):
    for part, photos in ("database", DATABASE), ("queries", QUERIES):
        for name in photos:
            (tmp_path / part / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / part / name).write_text(part + name)
        if as_tables:  # the paths may start from the part's own folder
            rows = [f"{'queries/' * (part == 'queries')}{name},{name.rpartition('/')[0]}" for name in photos]
            (tmp_path / f"{part}.csv").write_text("\n".join(["path,label", *rows]))
        np.save(tmp_path / f"{part}_descriptors.npy", list(photos.values()))
    (result,) = evaluate("folder", tmp_path, descriptors=tmp_path / "database_descriptors.npy").results
    assert {score.query: score.ap for score in result.per_query} == {
        "queries/a/1.jpg": 75,  # at ranks 1 and 4
        "queries/a/2.jpg": 75,
        "queries/b/1.jpg": 50,
    }
    assert (result.photos, result.recall) == (4, {"1": pytest.approx(200 / 3), "5": 100, "10": 100})
    assert result.notes == ["Queries with no positive were left out: queries/c/1.jpg, queries/stray.jpg."]
