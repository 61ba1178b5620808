import re

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import Describer, Photo, extract, load, open_store
from landmark_retrieval.ranking.matches import Match
from landmark_retrieval.ranking.queries import Query
from landmark_retrieval.ranking.searcher import Answer, Searcher
from landmark_retrieval.report.search_page import write_matches


@pytest.fixture(scope="module")
def report(tmp_path_factory, tiny_model):
    """The body of a report on some (name, confidence) results. The query's box, its right half, is `same.png`."""
    folder, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    (root := folder / "photos").mkdir()
    query = np.asarray(Image.fromarray(rng.integers(0, 256, (8, 16, 3), np.uint8)).resize((128, 64)))
    for name in "same.png", "gone.png":
        Image.fromarray(query[:, 64:]).save(root / name)
    store = open_store(extract(root, out=folder / "store", model=tiny_model).store)
    (root / "gone.png").unlink()
    searcher = Searcher(store, Describer(load(tiny_model)), root)

    def write(*results):
        rows = np.array([store.position(name) for name, _ in results], int)
        matches = [Match(name, 0.8, confidence) for name, confidence in results]
        answer = Answer(Query("query", Photo(query, box=(64, 0, 128, 64))), store.rows(0), rows, matches)
        write_matches(folder / "report.html", searcher, [answer], None)
        return (folder / "report.html").read_text().split("<body>")[1]

    return write


def test_a_likely_result_is_drawn_with_its_points_where_they_lie(report):
    page = report(("gone.png", 1.0), ("same.png", 0.876))
    assert "2 photos probably show" in page and "Photo not available" in page
    assert re.findall(r"<b>(\d+)%", page) == ["99", "87"]
    here, there = np.split(np.array(re.findall(r'cx="(\S+)%" cy="(\S+)%"', page), float), 2)
    assert len(here) >= 8
    np.testing.assert_allclose(here, there * (0.5, 1) + (50, 0), atol=0.1)
    # The photos take two thirds and one third of the 98% that the gap leaves.
    lines = np.array(re.findall(r'x1="(\S+)%" y1="\S+" x2="(\S+)%"', page), float)
    np.testing.assert_allclose(lines[0], [here[0, 0] * 0.98 * 2 / 3, 100 - (100 - there[0, 0]) * 0.98 / 3], atol=0.2)


@pytest.mark.parametrize("results", [[], [("same.png", 0.49)]])
def test_an_unlikely_result_is_not_explained(report, results):
    page = report(*results)
    assert "Nothing matches" in page and "<circle" not in page
    assert page.count('class="card"') == len(results)
