import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from landmark_retrieval import Photo, UserError, cli, evaluate, export, extract, init, load, recipe, save
from landmark_retrieval.config import ImageConfig, Runtime
from landmark_retrieval.evaluation import searching
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.orientation import Upright
from landmark_retrieval.models.whitening import Whitening
from landmark_retrieval.ranking.reranking import Reranked


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def described(monkeypatch):
    """Every photo that a model is run on."""
    photos, stream = [], Describer.stream
    monkeypatch.setattr(
        Describer,
        "stream",
        lambda self, given, *a: photos.extend(given[index] for index in range(len(given))) or stream(self, given, *a),
    )
    return photos


@pytest.fixture
def oxford(tmp_path, photo_classes):
    """One query, whose box holds the first of two patterns. Its photo as a whole is mostly the other."""
    root = tmp_path / "oxford"
    (root / "labels").mkdir(parents=True)
    for name, label in {"keble_000001": 0, "keble_000002": 0, "oxford_000001": 1, "oxford_000002": 2}.items():
        shutil.copy(photo_classes / f"class_{label}/{name[-1]}.jpg", root / f"{name}.jpg")
    photo = Image.open(root / "oxford_000001.jpg").resize((512, 384))
    photo.paste(Image.open(root / "keble_000001.jpg"), (8, 16))
    (exif := Image.Exif())[0x0112] = 6  # the box is in the stored frame, whatever EXIF says
    photo.save(root / "keble_000000.jpg", exif=exif, quality=95)
    labels = {"query": "oxc1_keble_000000 8 16 136 112", "good": "keble_000001", "ok": ""}
    for kind, text in {**labels, "junk": "keble_000000\nkeble_000002"}.items():
        (root / f"labels/keble_1_{kind}.txt").write_text(text)
    return root


@pytest.fixture
def holidays(tmp_path, photo_classes):
    (root := tmp_path / "holidays/jpg").mkdir(parents=True)
    for scene in range(3):
        for view in range(2):
            shutil.copy(photo_classes / f"class_{scene}/{view}.jpg", root / f"100{scene}0{view}.jpg")
    return root.parent


def test_oxford_rankings_give_the_recorded_aps(shared_data, tmp_path, capsys):
    folder, table = shared_data / "oxford", tmp_path / "ap.csv"
    assert not cli.main(["evaluate", "oxford5k", f"{folder}", f"--rankings={folder}/ranked_lists", f"--csv={table}"])
    shown = capsys.readouterr().out
    assert "77.5068" in shown
    assert "845 distinct photos ranked" in shown
    assert "Published" not in shown
    ours, recorded = (
        {row["query"]: float(row["ap"]) * scale for row in csv.DictReader(path.read_text().splitlines())}
        for path, scale in ((table, 1), (folder / "ranked_lists_ap.csv", 100))
    )
    assert ours == pytest.approx(recorded, abs=2e-4)


def test_holidays_rankings_give_inrias_figure_without_torch(shared_data):
    folder = shared_data / "holidays"
    code = "import sys; from landmark_retrieval.cli import main; main(); assert 'torch' not in sys.modules"
    arguments = ["evaluate", "holidays", folder, "--rankings", folder / "result_top10.dat", "--json"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", code, *arguments]))
    assert round(result["map"], 3) == 68.923
    assert result["ranked"] == len(
        {word for line in (folder / "result_top10.dat").open() for word in line.split()[2::2]}
    )


def test_a_folder_scores_the_models_descriptors_and_a_second_run_describes_only_changes(
    photo_classes, tiny_model, tmp_path, described, leave_one_out_map
):
    root = shutil.copytree(photo_classes, tmp_path / "photos")
    model = load(tiny_model)
    model.image = ImageConfig((32, 48), "aspect")
    expected = leave_one_out_map(model.describe(sorted(root.glob("*/*")), "float32"), np.arange(24) // 4)
    options = {"model": tiny_model, "sizes": [32, 48], "resize": "aspect"}
    result = evaluate("folder", root, **options).results[0]
    assert result.map == pytest.approx(expected)
    assert (result.protocol["sizes"], result.protocol["precision"]) == ("32 + 48 px", "float32")
    described.clear()
    shutil.copy(root / "class_1/0.jpg", root / "class_0/0.jpg")
    assert evaluate("folder", root, **options).map < result.map
    assert [photo.source for photo in described] == [f"{root}/class_0/0.jpg"]


def test_queries_are_cropped_as_stored_and_kept(oxford, tiny_model, described):
    assert evaluate("oxford5k", oxford, model=tiny_model, subset=True).map == 100
    assert described[-1] == Photo(f"{oxford}/keble_000000.jpg", (8, 16, 136, 112), as_stored=True)
    assert all(photo.as_stored for photo in described)
    described.clear()
    assert evaluate("oxford5k", oxford, model=tiny_model, subset=True, rerank="expansion").map == 100
    whole = evaluate("oxford5k", oxford, model=tiny_model, subset=True, box=False).results[0]
    assert (whole.map < 100, whole.protocol["queries"], whole.label) == (True, "whole photos", "Oxford-5")
    assert not described


def test_missing_and_unreadable_photos_are_refused_or_counted(holidays, photo_classes, tiny_model, tmp_path):
    with pytest.raises(UserError, match=r"6 of the 1,491 photos.*--subset"):
        evaluate("holidays", holidays, model=tiny_model)
    root = shutil.copytree(photo_classes, tmp_path / "photos")
    (root / "class_0/0.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"Cannot read.*class_0/0\.jpg"):
        evaluate("folder", root, model=tiny_model)
    result = evaluate("folder", root, model=tiny_model, subset=True).results[0]
    assert "23 of 24 queries and 23 of 24 photos" in result.counts
    assert "class_0/0.jpg" in result.notes[0]


def test_a_csv_file_of_labels_that_lists_an_absent_photo_is_a_subset(photo_classes, tiny_model, tmp_path):
    rows = [f"{photo_classes}/class_{label}/{view}.jpg,{label}" for label in (0, 1) for view in (0, 1)]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    assert not evaluate("folder", table, model=tiny_model).results[0].subset
    table.write_text("\n".join(["path,label", *rows, "gone.jpg,0"]))
    with pytest.raises(UserError, match="4 of the 5 photos"):
        evaluate("folder", table, model=tiny_model)
    assert "4 of 5 queries" in evaluate("folder", table, model=tiny_model, subset=True).results[0].counts


def test_turning_a_sideways_photo_restores_its_match(holidays, tiny_model, tmp_path):
    path = holidays / "jpg/100001.jpg"
    Image.open(holidays / "jpg/100000.jpg").rotate(90, expand=True).save(path, quality=95)
    Image.open(holidays / "jpg/100000.jpg").save(holidays / "jpg/100102.jpg", quality=10)  # a rival
    (turns := tmp_path / "turns.csv").write_text("\ufeffPhoto;Degrees\r\n100001.jpg;90\r\n100500.jpg;180\r\n")
    shipped = evaluate("holidays", holidays, model=tiny_model, subset=True).results[0]
    turned = evaluate("holidays", holidays, model=tiny_model, subset=True, turns=turns).results[0]
    assert shipped.per_query[0].ap < turned.per_query[0].ap == 100
    assert turned.protocol["photos"] == "as stored, 1 turned"
    turns.write_text("photo,degrees\n100001.jpg,1\n")
    with pytest.raises(UserError, match="line 2: degrees must be"):
        evaluate("holidays", holidays, model=tiny_model, subset=True, turns=turns)


@pytest.fixture(scope="module")
def turning_model(tmp_path_factory, photo_classes, tiny_config):
    """A transformer that finds every photo sideways."""
    config = recipe(tiny_config, {"model.backbone": "test_vit", "image.sizes": [32], "model.pools": [1]})
    model = load(init(photo_classes, out=tmp_path_factory.mktemp("start"), config=config).model)
    model.upright = Upright(torch.zeros(3, 3 * 64), torch.tensor([0.0, 9.0, 0.0]))
    save(model, folder := tmp_path_factory.mktemp("turning"))
    return folder


def test_the_result_says_what_the_model_turned_unless_that_is_off(oxford, turning_model, tiny_model, tmp_path):
    def photos(**options):
        return evaluate("oxford5k", oxford, subset=True, **options).results[0].protocol["photos"]

    turned = ", then 5 turned upright by the model (and 1 of the cropped queries)"
    assert photos(model=turning_model) == f"as stored{turned}"
    assert photos(model=turning_model, upright=False) == "as stored"
    extract(oxford, out=tmp_path / "store", model=turning_model)
    assert photos(descriptors=tmp_path / "store") == f"as a viewer shows them{turned}"
    with pytest.raises(UserError, match="Leave out --upright"):
        photos(model=tiny_model, upright=True)


def test_a_list_of_turns_is_all_the_turning_unless_both_are_asked_for(holidays, turning_model, tmp_path):
    Image.open(holidays / "jpg/100000.jpg").rotate(90, expand=True).save(holidays / "jpg/100001.jpg", quality=95)
    (turns := tmp_path / "turns.csv").write_text("photo,degrees\n100001.jpg,90\n")
    (model := load(turning_model)).upright = None
    save(model, tmp_path / "plain")
    listed, plain, both = (
        evaluate("holidays", holidays, subset=True, turns=turns, **options).results[0]
        for options in [
            {"model": turning_model},
            {"model": tmp_path / "plain"},
            {"model": turning_model, "upright": True},
        ]
    )
    assert (listed.per_query, listed.protocol["photos"]) == (plain.per_query, "as stored, 1 turned")
    assert both.protocol["photos"] == "as stored, 1 turned, then 6 turned upright by the model"


def test_sizes_run_exactly_with_an_older_model_or_are_shown_as_they_ran(holidays, tiny_model, turning_model, tmp_path):
    (model := load(tiny_model)).preprocessing = 1
    save(model, tmp_path / "old")
    results = [
        evaluate("holidays", holidays, model=each, subset=True, sizes=[56])
        for each in (tmp_path / "old", turning_model)
    ]
    assert [each.results[0].protocol.get("rounded to") for each in results] == [None, "64 px"]


@pytest.mark.parametrize("option", ["descriptors", "distractors"])
def test_a_damaged_store_is_refused(option, holidays, photo_classes, tiny_model, tmp_path):
    for name, photos in {"descriptors": holidays, "distractors": photo_classes / "class_5"}.items():
        extract(photos, out=tmp_path / name, model=tiny_model)
    (shard,) = (tmp_path / option).glob("data/*.f32")
    rows = np.fromfile(shard, np.float32)
    rows[5] *= -1
    rows.tofile(shard)
    stores = {name: tmp_path / name for name in ("descriptors", "distractors")}
    with pytest.raises(UserError, match=f"{option}.* damaged"):
        evaluate("holidays", holidays, subset=True, **stores)


def test_several_benchmarks_in_one_command_and_the_overlap_note(oxford, holidays, tiny_model, tmp_path, capsys):
    model = load(tiny_model)
    model.history["train"] = {"overlap_removed": False}
    model.whitening = Whitening(torch.zeros(model.head.dim), torch.ones(1, model.head.dim))
    save(model, tmp_path / "model")
    arguments = ["oxford5k", "holidays", f"{tmp_path}", f"--model={tmp_path}/model", "--subset", "--no-whitening"]
    assert not cli.main(["evaluate", *arguments, "--json"])
    first = json.loads(capsys.readouterr().out)
    (second,) = first["others"]
    assert (first["map"], first["protocol"]["whitening"], second["label"]) == (100, "none", "Holidays-6")
    assert ["Overlap" in "".join(result["notes"]) for result in (first, second)] == [True, False]


def test_a_store_and_distractors_score_as_the_model_does(oxford, tiny_model, tmp_path):
    (more := tmp_path / "more").mkdir()
    Image.open(oxford / "keble_000000.jpg").crop((8, 16, 136, 112)).save(more / "twin.png")
    (more / "broken.jpg").touch()
    for photos in (more, oxford):
        extract(photos, out=f"{photos}.store", model=tiny_model, runtime=Runtime(precision="float32"))
    by_model = evaluate("oxford5k", oxford, model=tiny_model, subset=True, distractors=more).results[0]
    by_store = evaluate("oxford5k", oxford, descriptors=f"{oxford}.store", subset=True, distractors=f"{more}.store")
    assert by_model.map == by_store.map == 25  # the twin comes first, and the one positive second
    assert (by_model.distractors, "broken.jpg" in by_model.notes[0]) == (1, True)
    export(f"{oxford}.store", format="npy", out=tmp_path / "rows.npy")
    whole = evaluate("oxford5k", oxford, descriptors=f"{oxford}.store", subset=True, box=False)
    assert evaluate("oxford5k", oxford, descriptors=tmp_path / "rows.npy", subset=True).map == whole.map < 100
    with pytest.raises(UserError, match="another model"):
        evaluate("oxford5k", oxford, model=tiny_model, subset=True, distractors=f"{more}.store", sizes=[32])
    with pytest.raises(UserError, match="photos of oxford5k itself"):
        evaluate("oxford5k", oxford, model=tiny_model, subset=True, distractors=f"{oxford}.store")


def test_the_reranker_sees_junk_but_not_a_query_that_is_left_out(oxford, holidays, tiny_model, monkeypatch):
    shortlists = []

    class Reverser(searching.Reranker):
        def __call__(self, query, candidates, query_photo=None, photos=()):
            shortlists.append([photo.source[-10:-4] for photo in photos])
            return Reranked(np.arange(len(candidates))[::-1], None, [])

    monkeypatch.setattr(searching, "Reranker", Reverser)
    assert evaluate("oxford5k", oxford, model=tiny_model, subset=True, rerank="local").map == pytest.approx(100 / 6)
    evaluate("holidays", holidays, model=tiny_model, subset=True, rerank="local")
    assert len(shortlists[0]) == 5
    assert sorted(shortlists[1]) == ["100001", "100100", "100101", "100200", "100201"]


def test_two_processes_share_the_describing(oxford, tiny_model, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    arguments = ["oxford5k", oxford, "--model", tiny_model, "--subset", "--json", "--device", "cpu"]
    command = [*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "landmark_retrieval"]
    assert json.loads(subprocess.check_output([*command, "evaluate", *arguments], timeout=200))["map"] == 100
    assert len(list(tmp_path.glob("cache/*/*/store-*/data/*.f32"))) == 2


@pytest.mark.parametrize("option", ["out", "csv", "report"])
def test_outputs_replace_only_our_own_files(option, photo_classes, tmp_path):
    np.save(rows := tmp_path / "rows.npy", np.eye(24))
    for _ in range(2):
        evaluate("folder", photo_classes, descriptors=rows, **{option: tmp_path / "ours"})
    (theirs := tmp_path / "theirs").write_text('{"map": 1}')
    with pytest.raises(UserError, match=r"is not a .* of ours"):
        evaluate("folder", photo_classes, descriptors=rows, **{option: theirs})
    assert theirs.read_text() == '{"map": 1}'


def test_names_in_the_csv_are_not_formulas(photo_classes, tmp_path):
    for name in ("=1+1", "@a, b"):
        shutil.copytree(photo_classes / "class_0", tmp_path / "photos" / name)
    np.save(tmp_path / "rows.npy", np.eye(8))
    evaluate("folder", tmp_path / "photos", descriptors=tmp_path / "rows.npy", csv=tmp_path / "ap.csv")
    rows = list(csv.DictReader((tmp_path / "ap.csv").read_text().splitlines()))
    assert {row["landmark"] for row in rows} == {"'=1+1", "'@a, b"}
    assert rows[0]["query"] == "'=1+1/0.jpg"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"model": "a", "rankings": "b"}, "exactly one of"),
        ({"rankings": "a", "rerank": "expansion"}, "--rerank has no effect with --rankings"),
        ({"descriptors": "a", "sizes": [64]}, "--sizes has no effect with --descriptors"),
        ({"rankings": "a", "out": "b", "csv": "b"}, "a file of their own"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        evaluate("holidays", tmp_path, **options)
