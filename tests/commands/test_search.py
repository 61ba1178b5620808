import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from landmark_retrieval import (
    Describer,
    Photo,
    Runtime,
    UserError,
    cli,
    extract,
    index,
    load,
    open_store,
    recipe,
    search,
)
from landmark_retrieval.ranking.local_matching import Matcher

EXACT = Runtime(precision="float32")
MARKUP = "<img src=x onerror=alert(1)>[red]\x1b.jpg"


@pytest.fixture(scope="module")
def store(tmp_path_factory, photo_classes, tiny_config):
    folder = tmp_path_factory.mktemp("search")
    shutil.copytree(photo_classes, folder / "photos")
    (folder / "photos/class_0/1.jpg").rename(folder / "photos" / MARKUP)
    config = recipe(tiny_config, {"model.backbone": "test_resnet", "model.pools": [1]})
    path = extract(folder / "photos", out=folder / "store", config=config, runtime=EXACT).store
    (folder / "photos").rename(folder / "moved")
    return path


def test_json_gives_each_query_its_nearest_and_a_stored_photo_finds_itself(store, photo_classes, capsys):
    names = ["class_4/2.jpg", "class_1/0.jpg"]
    queries = [str(photo_classes / name) for name in names]
    assert cli.main(["search", str(store), *queries, "--top", "5", "--json", "--precision", "float32"]) == 0
    results, opened = json.loads(capsys.readouterr().out)["results"], open_store(store)
    assert [matches[0]["name"] for matches in results] == names
    for matches, scores in zip(
        results, load(store).describe(queries, "float32") @ opened.descriptors[:].T, strict=True
    ):
        assert [match["name"] for match in matches] == [opened.names[row] for row in np.argsort(-scores)[:5]]
        np.testing.assert_allclose([match["score"] for match in matches], np.sort(scores)[::-1][:5], atol=1e-5)


def test_a_text_file_lists_queries_relative_to_itself(store, tmp_path, photo_classes):
    shutil.copy(photo_classes / "class_2/0.jpg", tmp_path / "a b.jpg")
    (tmp_path / "queries.txt").write_text(f"\ufeffa b.jpg\r\n\r\n{photo_classes / 'class_3/1.jpg'}\r\n")
    found = search(store, tmp_path / "queries.txt", top=1)
    assert [matches[0].name for matches in found.results] == ["class_2/0.jpg", "class_3/1.jpg"]


def test_a_store_made_again_with_another_model_is_searched_with_that(photo_classes, tiny_config, tmp_path):
    for seed in 0, 1:
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        config = recipe(tiny_config, {"model.backbone": "test_resnet", "model.pools": [1], "seed": seed})
        store = extract(photo_classes, out=tmp_path / "store", config=config, runtime=EXACT).store
        ((best,),) = search(store, photo_classes / "class_3/1.jpg", top=1, runtime=EXACT).results
        assert best == ("class_3/1.jpg", pytest.approx(1, abs=1e-4))


def test_a_box_finds_the_photo_that_was_pasted_there(store, photo_classes):
    collage = Image.new("RGB", (300, 200), "grey")
    collage.paste(Image.open(photo_classes / "class_3/1.jpg"), (150, 40))
    ((best,),) = search(store, collage, top=1, box=(150, 40, 278, 136), runtime=EXACT).results
    assert best.name == "class_3/1.jpg" and best.score == pytest.approx(1, abs=1e-3)


def test_an_unreadable_query_is_skipped_in_a_folder_but_an_error_by_name(store, photo_classes, tmp_path, capsys):
    shutil.copy(photo_classes / "class_2/0.jpg", tmp_path / "good.jpg")
    (tmp_path / "bad.jpg").touch()
    found = search(store, tmp_path, top=100)
    assert found.queries == [str(tmp_path / "good.jpg")] and len(found.results[0]) == 24
    assert "bad.jpg" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"bad\.jpg"):
        search(store, [tmp_path / "good.jpg", tmp_path / "bad.jpg"])


@pytest.mark.parametrize(
    "options",
    [{"top": 0}, {"min_confidence": 90}, {"box": (1, 2, 3)}, {"box": (0, 0, np.nan, 9)}, {"box": (0, 0, 9, 9)}],
)
def test_bad_options_are_named(store, photo_classes, options):
    with pytest.raises(UserError, match=f"--{next(iter(options))}"):
        search(store, photo_classes / "class_0", **options)


def test_a_recipes_own_reranker_sees_more_than_top_and_decides_the_order(store, photo_classes, tmp_path):
    (tmp_path / "reverser.py").write_text("def last(query, rows, step): return [step * n for n in range(len(rows))]")
    (config := tmp_path / "r.yaml").write_text(f"rerank: {{name: '{tmp_path}/reverser.py:last', options: {{step: 1}}}}")
    query = photo_classes / "class_2/0.jpg"
    plain = search(store, query, top=24).results[0]
    assert search(store, query, top=2, config=config).results == [[(plain[23].name, 23), (plain[22].name, 22)]]
    assert search(store, query, top=1, config=config, rerank_options={"step": 2}).results == [[(plain[23].name, 46)]]


@pytest.mark.parametrize("method", ["neighbours", "local", "expansion", "superglobal"])
def test_scores_never_rise_behind_the_results_that_were_reranked(store, photo_classes, method):
    query, options = photo_classes / "class_2/0.jpg", {"depth": 8} | ({"matched": 3} if method == "local" else {})
    plain = search(store, query, top=24).results[0]
    found = search(store, query, top=24, rerank=method, rerank_options=options, root=store.parent / "moved").results[0]
    assert (np.diff([match.score for match in found]) <= 0).all()
    assert [match.name for match in found[8:]] == [match.name for match in plain[8:]]
    np.testing.assert_allclose(*(np.diff([match.score for match in each[8:]]) for each in (found, plain)), atol=1e-6)


def test_an_indexed_store_gives_the_same_results(store, photo_classes, tmp_path):
    indexed = shutil.copytree(store, tmp_path / "store")
    assert index(indexed).photos == 24
    found, expected = (search(path, photo_classes / "class_1/1.jpg").results[0] for path in (indexed, store))
    assert [match.name for match in found] == [match.name for match in expected]


def test_the_report_finds_moved_photos_and_shows_names_as_text(store, photo_classes, tmp_path, capsys):
    arguments = ["search", str(store), str(photo_classes / "class_0/1.jpg"), "--report", str(tmp_path / "r.html")]
    assert cli.main(arguments) == 1
    assert "--root" in capsys.readouterr().err
    assert cli.main([*arguments, "--top", "4", "--root", str(store.parent / "moved")]) == 0
    assert MARKUP.replace("\x1b", "\\x1b") in capsys.readouterr().out
    page = (tmp_path / "r.html").read_text()
    assert "&lt;img src=x" in page and "<img src=x" not in page
    assert page.count('class="card"') == 4 and "Photo not available" not in page


def test_a_plain_search_imports_no_library_that_it_does_not_use(store, photo_classes):
    code = (
        "import sys; from landmark_retrieval import cli; cli.main(['search', *sys.argv[1:]]);"
        "print({'faiss', 'matplotlib', 'h5py', 'scipy.io', 'jsonargparse'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, store, photo_classes / "class_1/0.jpg"], text=True)
    assert "class_1/0.jpg" in output and output.endswith("set()\n")


def test_descriptors_and_stores_are_queries_too(store, photo_classes):
    opened, expected = open_store(store), search(store, photo_classes / "class_2/0.jpg", top=3, runtime=EXACT)
    row = opened.rows(opened.names.index("class_2/0.jpg"))
    for given in row, 3 * row.astype(np.float64), row[None], [row], torch.tensor(row):
        (matches,) = search(store, given, top=3).results
        assert matches == [(name, pytest.approx(score, abs=1e-4)) for name, score in expected.results[0]]
    for given in opened, store, opened.descriptors:
        assert [matches[0].name for matches in search(store, given, top=1).results] == opened.names
    assert search(store, opened).queries == opened.names


def test_a_grey_photo_is_not_taken_for_descriptors(store):
    dim, rng = open_store(store).manifest.dim, np.random.default_rng(0)
    assert len(search(store, rng.random((40, 50))).results) == 1
    assert len(search(store, Photo(rng.random((40, dim)))).results) == 1
    with pytest.raises(UserError, match="grey photo or descriptors"):
        search(store, rng.random((40, dim)))


def test_descriptors_that_cannot_be_answered_are_refused(store):
    row, root = open_store(store).rows(0), store.parent / "moved"
    for given, options, message in [
        (np.eye(3, 7), {}, "have 7 values"),
        (row * np.nan, {}, "NaN"),
        (row * 0, {}, "zeros"),
        (row, {"box": (0, 0, 9, 9)}, "--box needs a photo"),
        (row, {"rerank": "local", "root": root}, "--rerank local looks at"),
        (row, {"report": root / "r.html"}, "--report shows"),
    ]:
        with pytest.raises(UserError, match=message):
            search(store, given, **options)


def test_a_match_is_still_a_pair_and_keeps_the_rest_when_pickled(store, photo_classes):
    query = photo_classes / "class_2/0.jpg"
    cosines = dict(search(store, query, top=24).results[0])
    for match in pickle.loads(pickle.dumps(search(store, query, rerank="neighbours").results[0])):
        assert match == (match.name, match.score) and match.cosine == cosines[match.name]
        assert list(match.as_json()) == ["name", "score", "confidence", "cosine"]


def test_a_least_confidence_cuts_the_results_and_says_when_none_is_left(photo_classes, tiny_model, tmp_path, capsys):
    held = [photo_classes / f"class_{number}" for number in range(5)]
    store = extract(held, out=tmp_path / "store", model=tiny_model).store
    known, unknown = (str(photo_classes / f"class_{number}/0.jpg") for number in (2, 5))
    whole, cut = (search(store, [known, unknown], min_confidence=least).results for least in (0, 0.9))
    assert cut == [[match for match in matches if match.confidence >= 0.9] for matches in whole]
    assert cut[0] and {match.name[:7] for match in cut[0]} == {"class_2"} and not cut[1]
    assert cli.main(["search", str(store), known, unknown, "--min_confidence", "0.9"]) == 0
    assert capsys.readouterr().out.endswith(f"Nothing matches {unknown} with a confidence of 0.9 or more.\n")


def test_local_reranking_gives_the_verified_matches_and_where_a_detail_lies(photo_classes, tiny_config, tmp_path):
    config = recipe(tiny_config, {"image.sizes": [256], "image.resize": "aspect", "model.pools": [1], "init.photos": 2})
    store = extract(sorted(photo_classes.glob("class_[012]/0.jpg")), out=tmp_path / "store", config=config).store
    query, box = photo_classes / "class_1/0.jpg", (32, 16, 112, 80)
    best, *others = search(store, query, box=box, rerank="local", rerank_options={"matched": 2}).results[0]
    assert best.name == "class_1/0.jpg" and best.cosine == search(store, query, box=box).results[0][0].score
    (found,) = Matcher(Describer(load(store)))(Photo(query, box), [Photo(query)])
    assert best.matches == len(found.points) > 0 and best.box == found.box
    assert sum(match.matches is None for match in others) == 1
