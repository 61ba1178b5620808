import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import UserError, cli, extract, open_store, recognise, search

LABELS = ["Notre Dame, Paris", "=cmd()", "église", *(f"class_{number}" for number in range(3, 12))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_model):
    """A store of two views of each of twelve patterns. `queries/` has a third, and patterns that it lacks."""
    folder, rng = tmp_path_factory.mktemp("recognise"), np.random.default_rng(0)
    for number in range(16):
        pattern = np.asarray(Image.fromarray(rng.integers(0, 256, (7, 9, 3), np.uint8)).resize((128, 96)))
        names = [f"photos/{label}/{number}_{view}.png" for label in LABELS[number : number + 1] for view in range(2)]
        for name in f"queries/q{number:02}.png", *names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((pattern + rng.normal(0, 3, pattern.shape)).clip(0, 255).astype(np.uint8)).save(
                folder / name
            )
    extract(folder / "photos", out=folder / "store", model=tiny_model)
    extract(folder / "queries", out=folder / "asked", model=folder / "store")
    return folder


def test_folders_name_the_landmarks_and_others_get_none(folder, tmp_path, capsys):
    arguments = ["recognise", str(folder / "store"), str(folder / "queries")]
    assert cli.main([*arguments, "--json", "--out", str(tmp_path / "s.csv")]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["label"] for result in results] == LABELS + [None] * 4
    assert all(result["photo"].startswith(f"{result['guess']}/") for result in results)
    header, *rows = csv.reader((tmp_path / "s.csv").read_text().splitlines())
    assert header == ["id", "landmarks"] and [row[0] for row in rows] == [f"q{number:02}" for number in range(16)]
    assert [row[1].rpartition(" ")[0] for row in rows] == [LABELS[0], "'=cmd()", *LABELS[2:], *[""] * 4]
    assert [float(row[1].split()[-1]) for row in rows[:12]] == [result["confidence"] for result in results[:12]]
    assert cli.main(arguments) == 0
    assert capsys.readouterr().out.count(" none") == 4


def test_a_photo_whose_nearest_have_no_label_gets_no_guess_and_no_best_photo(folder, tmp_path):
    furthest = search(folder / "store", query := folder / "queries/q00.png", top=24).results[0][-1]
    (tmp_path / "labels.csv").write_text(f"path,label\n{furthest.name},tower\n")
    assert recognise(folder / "store", query, labels=tmp_path / "labels.csv").results == [(None, 0, None, None)]


def test_without_a_least_confidence_every_photo_gets_its_guess(folder):
    assert all(
        each.label == each.guess for each in recognise(folder / "store", folder / "asked", min_confidence=0).results
    )


@pytest.mark.parametrize(
    "key",
    [
        lambda path: f"{path.parent.name}/{path.name}",
        lambda path: f"..\\photos\\{path.parent.name}\\{path.name}",
        lambda path: str(path),
        lambda path: path.name,
        lambda path: path.stem,
    ],
)
def test_a_csv_file_names_photos_in_any_usual_way(folder, key):
    (table := folder / "lists/labels.csv").parent.mkdir(exist_ok=True)
    rows = [f"{key(path)};{'' if path.name < '1' else 'n' + path.name[:-6]}" for path in folder.glob("photos/*/*")]
    table.write_text("\ufeffPath;Label\r\n" + "\r\n".join(rows), newline="")
    results = recognise(folder / "store", folder / "asked", labels=table).results
    assert [result.label for result in results] == [None, *(f"n{number}" for number in range(1, 12)), *[None] * 4]


def test_labels_that_fit_no_photo_or_several_are_refused(folder, tmp_path, photo_classes):
    (table := tmp_path / "labels.csv").write_text("id,landmark_id\n0,7\n")
    with pytest.raises(UserError, match="labels none of the store's photos"):
        recognise(folder / "store", folder / "asked", labels=table)
    with pytest.raises(UserError, match="--labels"):
        recognise(folder / "asked", folder / "store")
    repeated = extract(photo_classes, out=tmp_path / "store", model=folder / "store").store
    with pytest.raises(UserError, match="0 could be several"):
        recognise(repeated, folder / "asked", labels=table)


def test_a_submission_has_a_row_for_each_file_under_an_id_of_its_own(folder, tmp_path):
    for name, query in {"day/-a.png": "q03", "night/-a.png": "q04"}.items():
        (tmp_path / name).parent.mkdir()
        shutil.copy(folder / f"queries/{query}.png", tmp_path / name)
    (tmp_path / "day/bad.jpg").touch()
    for queries, expected in [
        (tmp_path / "day", [("-a", "class_3"), ("bad", "")]),
        (tmp_path, [("day/-a", "class_3"), ("day/bad", ""), ("night/-a", "class_4")]),
    ]:
        recognise(open_store(folder / "store"), queries, out=tmp_path / "s.csv")
        rows = list(csv.reader((tmp_path / "s.csv").read_text().splitlines()))[1:]
        assert [(photo, answer.partition(" ")[0]) for photo, answer in rows] == expected


def test_someone_elses_submission_is_not_replaced(folder, tmp_path):
    (theirs := tmp_path / "sample_submission.csv").write_text("id,landmarks\n")
    with pytest.raises(UserError, match="--out"):
        recognise(folder / "store", folder / "asked", out=theirs)
    assert theirs.read_text() == "id,landmarks\n"
