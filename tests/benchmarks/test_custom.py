"""A benchmark from outside the package. The first tests run the example of docs/evaluation.md."""

import re
import shutil
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import UserError, compare, evaluate, extract, load, recipe
from landmark_retrieval.config import Runtime

PAGE = Path(__file__).parents[2] / "docs/evaluation.md"


@pytest.fixture
def write(tmp_path):
    """Write a benchmark's file, and return the import path of its function."""

    def write(code, function="mine"):
        (tmp_path / "own_benchmark.py").write_text(code)
        return f"{tmp_path}/own_benchmark.py:{function}"

    yield write
    sys.modules.pop("own_benchmark", None)


@pytest.fixture
def example(write):
    (code,) = re.findall(r"```python\n(# benchmarks\.py\n.*?)```", PAGE.read_text(), re.DOTALL)
    assert len(code.splitlines()) < 20
    return write(code, "day_night")


@pytest.fixture
def places(photo_classes, tmp_path):
    """Six places, with three photos by day and one by night."""
    for path in photo_classes.glob("*/*.jpg"):
        folder = tmp_path / "places" / ("night" if path.stem == "0" else "day") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    return tmp_path / "places"


def plain_map(queries, database, query_places, database_places):
    aps = []
    for similarities, place in zip(queries @ database.T, query_places, strict=True):
        ranks = [rank for rank, row in enumerate(np.argsort(-similarities), 1) if database_places[row] == place]
        aps.append(fmean(found / rank for found, rank in enumerate(ranks, 1)))
    return 100 * fmean(aps)


def test_the_example_scores_a_model_its_stores_and_its_rankings_alike(example, places, tiny_model, tmp_path):
    night, day = (sorted(places.glob(f"{time}/*/*")) for time in ("night", "day"))
    queries, database = (load(tiny_model).describe(paths, "float32") for paths in (night, day))
    expected = plain_map(queries, database, range(6), np.arange(18) // 3)
    for query, similarities in zip(night, queries @ database.T, strict=True):
        (file := tmp_path / "lists" / f"{query.relative_to(places)}.txt").parent.mkdir(parents=True)
        file.write_text("\n".join(str(day[row].relative_to(places)) for row in np.argsort(-similarities)))
    for time in ("day", "night"):
        extract(places / time, out=tmp_path / time, model=tiny_model, runtime=Runtime(precision="float32"))

    by_model = evaluate(example, places, model=tiny_model, out=tmp_path / "a.json", report=tmp_path / "a.html")
    by_stores = evaluate(example, places, descriptors=tmp_path / "day", query_descriptors=tmp_path / "night")
    by_lists = evaluate(example, places, rankings=tmp_path / "lists")

    assert [by_model.map, by_stores.map, by_lists.map] == pytest.approx([expected] * 3)
    assert (by_model.results[0].label, by_model.results[0].counts) == ("day_night", "6 queries, 18 photos")
    assert (tmp_path / "a.html").read_text().count('<figure class="query">') == 6
    (found,) = compare(tmp_path / "a.json", by_lists).differences
    assert (found.difference, found.landmarks) == (pytest.approx(0), 6)


def test_options_and_a_recipe_choose_the_benchmark_and_the_reranker(example, places, tmp_path):
    names = [path.relative_to(places).as_posix() for path in places.glob("*/*/*")]
    np.save(rows := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(24, 5)))
    (tmp_path / "rows.txt").write_text("\n".join(names))
    swapped = {"queries": "day", "database": "night"}
    changes = {"benchmark.name": example, "benchmark.options": swapped, "rerank.name": "expansion"}
    config = recipe("paper", changes | {"rerank.options": {"depth": 3}})

    by_recipe = evaluate([], places, descriptors=rows, config=config).results[0]
    by_options = evaluate(example, places, descriptors=rows, benchmark_options=swapped).results[0]

    assert by_recipe.counts == by_options.counts == "18 queries, 6 photos"
    assert [each.protocol["re-ranking"] for each in (by_recipe, by_options)] == ["expansion (depth 3)", "none"]
    deep = [(a.ap, b.ap) for a, b in zip(by_recipe.per_query, by_options.per_query, strict=True) if b.ap < 30]
    assert deep and all(a == b for a, b in deep)  # past the third result nothing moves
    with pytest.raises(UserError, match="Its options are: queries, database"):
        evaluate(example, places, descriptors=rows, benchmark_options={"time": "dusk"})
    with pytest.raises(UserError, match="folder takes no options"):
        evaluate("folder", places, descriptors=rows, benchmark_options=swapped)
    with pytest.raises(UserError, match="Name a benchmark"):
        evaluate([], places, descriptors=rows)


def test_junk_and_a_querys_own_photo_leave_the_ranking(write, tmp_path):
    queries = [{"photo": "q.jpg", "positives": ["a.jpg"], "junk": ["j.jpg"]}, {"photo": "w.jpg", "positives": []}]
    name = write(f"def mine(folder): return {{'database': [f'{{n}}.jpg' for n in 'qjwa'], 'queries': {queries}}}")
    np.save(tmp_path / "rows.npy", [[1, 0], [1, 0.1], [1, 0.2], [1, 0.3]])
    result = evaluate(name, tmp_path, descriptors=tmp_path / "rows.npy").results[0]
    assert (result.map, result.protocol["order"]) == (50, "mine's lists")
    assert result.notes == ["Queries with no positive were left out: w.jpg."]


def test_a_box_is_in_the_frame_that_a_viewer_shows(write, photo_classes, tiny_model, tmp_path):
    for label in range(3):
        shutil.copy(photo_classes / f"class_{label}/0.jpg", tmp_path / f"{label}.jpg")
    photo = Image.open(tmp_path / "1.jpg").resize((400, 200))
    photo.paste(Image.open(tmp_path / "0.jpg"), (260, 100))
    (exif := Image.Exif())[0x0112] = 6
    photo.rotate(90, expand=True).save(tmp_path / "query.jpg", exif=exif, quality=95)
    query = {"photo": "query.jpg", "positives": ["0.jpg"], "box": [260, 100, 388, 196]}
    name = write(f"def mine(folder): return {{'database': [f'{{n}}.jpg' for n in range(4)], 'queries': [{query}]}}")
    with pytest.raises(UserError, match=r"3 of the 4 photos of mine.*3\.jpg"):
        evaluate(name, tmp_path, model=tiny_model)

    result = evaluate(name, tmp_path, model=tiny_model, subset=True, report=tmp_path / "report.html").results[0]

    assert (result.map, result.label) == (100, "mine-3")
    assert evaluate(name, tmp_path, model=tiny_model, subset=True, box=False).map < 100
    assert 'x="65.0" y="50.0" width="32.0" height="24.0"' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("None", "must return.*got `null`"),
        ("{'database': ['a'], 'queries': [{'photo': 'q', 'positive': ['a']}]}", "unknown field `positive`"),
        ("{'database': ['a'], 'queries': [{'photo': 'q', 'positives': 'a'}]}", r"queries\[0\].positives"),
        ("{'database': ['a'], 'queries': [{'photo': object(), 'positives': ['a']}]}", "It gave <object"),
        ("{'database': ['a'], 'queries': [{'photo': 'q', 'positives': ['b']}]}", "'q' names.*not in the database: 'b'"),
        ("{'database': ['a', folder / 'a'], 'queries': []}", "twice in its database: 'a'"),
        ("{'database': ['a'], 'queries': [{'photo': 'q', 'positives': ['a']}] * 2}", 'its own "name"'),
        ("{'database': ['a'], 'queries': [{'photo': 'q', 'positives': ['a'], 'junk': ['a']}]}", "positives and junk"),
        ("{'database': ['a'], 'queries': [{'photo': 'q', 'positives': ['a'], 'box': [5, 5, 2, 9]}]}", "x1 < x2"),
        ("{'database': folder.glob('*.png'), 'queries': []}", "no query with a positive"),
    ],
)
def test_a_mistake_in_the_function_is_named(write, returned, message, tmp_path):
    with pytest.raises(UserError, match=message):
        evaluate(write(f"def mine(folder): return {returned}"), tmp_path, model="unused")
