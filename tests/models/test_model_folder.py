import json
import shutil

import numpy as np
import pytest
import torch

from landmark_retrieval import UserError, load, save
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.models.whitening import Whitening


def test_a_saved_model_gives_the_same_descriptors_and_replaces_the_one_before(tiny_model, photo_classes, tmp_path):
    model, photo = load(tiny_model), photo_classes / "class_0/0.jpg"
    save(model, tmp_path)
    model.whitening = Whitening(torch.rand(model.dim), torch.randn(5, model.dim))
    save(model, tmp_path)

    again = load(tmp_path)

    np.testing.assert_array_equal(again.describe(photo), model.describe(photo))
    assert (again.dim, again.fingerprint()) == (5, model.fingerprint())
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".md", ".safetensors"]


def test_the_fingerprint_follows_weights_and_preprocessing_but_not_history(tiny_model):
    model = load(tiny_model)
    seen = [model.fingerprint()]
    model.history["note"] = "anything"
    assert model.fingerprint() == seen[0]
    model.image = ImageConfig((64,), "aspect")
    seen.append(model.fingerprint())
    model.head.netvlad.bias.data[0] += 1e-3
    assert len({*seen, model.fingerprint()}) == 3


def flip_a_byte(folder):
    (weights,) = folder.glob("*.safetensors")
    content = bytearray(weights.read_bytes())
    content[-5] ^= 1
    weights.write_bytes(content)


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_byte, "damaged.*checksum"),
        (lambda folder: next(folder.glob("*.safetensors")).unlink(), "damaged"),
        (lambda folder: (folder / "model.json").write_text('{"format": "landm'), "damaged"),
        (lambda folder: (folder / "model.json").unlink(), "not a model"),
        (lambda folder: edit(folder, image={"sizes": [64], "crop": True}), "damaged.*crop"),
        (lambda folder: edit(folder, image={"sizes": [0]}), "damaged.*sizes"),
        (lambda folder: edit(folder, model={"backbone": "of_a_later_timm"}), "^model.backbone: timm has no model"),
        (lambda folder: edit(folder, version=99), "newer than this release"),
        (lambda folder: edit(folder, model={"backbone": "vgg11", "clusters": 5}), "damaged"),
        (shutil.rmtree, "no model or store"),
    ],
)
def test_a_damaged_or_newer_model_is_named_as_such(tiny_model, tmp_path, damage, message):
    damage(shutil.copytree(tiny_model, tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        load(tmp_path / "model")


def test_a_model_without_a_later_setting_takes_its_default(tiny_model, tmp_path):
    folder, settings = shutil.copytree(tiny_model, tmp_path / "model"), {"backbone": "vgg11", "clusters": 4}
    edit(folder, model=settings)
    assert load(folder).fingerprint() == load(tiny_model).fingerprint()


def test_saving_never_writes_among_other_peoples_files(tiny_model, tmp_path):
    (tmp_path / "model.json").write_text('{"format": "layers-model", "version": 1}')
    with pytest.raises(UserError, match="not a model"):
        save(load(tiny_model), tmp_path)
    assert "layers-model" in (tmp_path / "model.json").read_text()
