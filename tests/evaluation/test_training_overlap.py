import shutil

import numpy as np
import pytest
from rich.console import Console

from landmark_retrieval import evaluate, extract, load, save
from landmark_retrieval.models.provenance import content_hashes, pack_hashes


@pytest.fixture
def trained(tiny_model, tmp_path):
    """Save the tiny model with a record of training."""

    def write(**run):
        model = load(tiny_model)
        model.history["train"] = run
        save(model, tmp_path / "model")
        return tmp_path / "model"

    return write


def test_renamed_photos_of_an_earlier_run_are_counted_before_the_score(trained, photo_classes, tmp_path):
    hashes = pack_hashes(np.fromiter(content_hashes(photo_classes.glob("class_0/[012].jpg")), np.uint64))
    model = trained(classes=["other"], earlier={"classes": ["class_0"], "photo_hashes": hashes})
    for label, name in enumerate("ab"):
        shutil.copytree(photo_classes / f"class_{label}", tmp_path / "photos" / name)
    extract(tmp_path / "photos", out=tmp_path / "store", model=model)
    for scored in {"model": model}, {"descriptors": tmp_path / "store"}:
        with (console := Console(width=999)).capture() as shown:
            console.print(evaluate("folder", tmp_path / "photos", **scored))
        assert "trained on at least 3 of these 8 photos: a/0.jpg" in shown.get().splitlines()[1]


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({"classes": ["other"], "held_out": ["another"]}, []),
        ({"classes": ["class_1", "class_4", "other"]}, ["was trained on 2 of these 6 classes"]),
        ({"classes": ["other"], "held_out": ["class_0"]}, ["chose its best step by its score on 1 of these 6"]),
        ({"held_out": [], "excluded": []}, ["does not record"]),
        ({"held_out": ["class_0"], "excluded": ["class_1"]}, ["chose its best step", "probably trained on 4 of"]),
    ],
)
def test_classes_are_known_by_name_as_far_as_the_model_records_them(run, expected, trained, photo_classes):
    notes = evaluate("folder", photo_classes, model=trained(**run)).results[0].notes
    assert all(text in note for text, note in zip(expected, notes, strict=True))
