import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from landmark_retrieval import UserError, init, load, recipe
from landmark_retrieval.commands.init import _job
from landmark_retrieval.training import initialisation


def test_netvlad_starts_as_a_soft_nearest_centroid_rule(tiny_model):
    layer = load(tiny_model).head.netvlad
    torch.testing.assert_close(layer.weight, 60 * layer.centroids)
    torch.testing.assert_close(layer.bias, -30 * layer.centroids.square().sum(1))
    assert (layer.centroids.norm(dim=1) > 0.8).all()  # means of similar unit vectors


def test_a_rerun_is_skipped_and_another_model_is_never_overwritten(tiny_model, photo_classes, tiny_config):
    written = (tiny_model / "model.json").stat().st_mtime_ns
    init(photo_classes, out=tiny_model, config=tiny_config)
    with pytest.raises(UserError, match="already holds another model"):
        init(photo_classes, out=tiny_model, config=recipe(tiny_config, {"seed": 1}))
    assert (tiny_model / "model.json").stat().st_mtime_ns == written


SMALL = {"model.backbone": "test_resnet", "model.head": "gem"}


def test_other_photos_under_the_same_names_are_refused_and_a_copy_is_not(photo_classes, tiny_config, tmp_path):
    out, config = tmp_path / "model", recipe(tiny_config, SMALL)
    first = init(photo_classes, out=out, config=config)
    copied = shutil.copytree(photo_classes, tmp_path / "copy", copy_function=shutil.copyfile)
    assert init(copied, out=out, config=config) == first
    shutil.copyfile(copied / "class_0/0.jpg", copied / "class_1/0.jpg")
    with pytest.raises(UserError, match="the content of the photos has changed"):
        init(copied, out=out, config=config)

    description = json.loads((out / "model.json").read_text())
    del description["history"]["inputs"], description["history"]["stamps"]  # as 0.2.0 wrote it
    (out / "model.json").write_text(json.dumps(description))
    assert init(photo_classes, out=out, config=config) == first


def test_a_second_run_into_the_folder_of_a_running_one_is_refused(photo_classes, tiny_config, tmp_path, monkeypatch):
    initialise, config = initialisation.initialise, recipe(tiny_config, SMALL)

    def with_a_rival(*arguments):
        monkeypatch.undo()
        with pytest.raises(UserError, match="Another run is writing"):
            init(photo_classes, out=tmp_path, config=recipe(config, {"seed": 1}))
        return initialise(*arguments)

    monkeypatch.setattr(initialisation, "initialise", with_a_rival)
    assert load(init(photo_classes, out=tmp_path, config=config).model).history["init"]["seed"] == 0


def test_a_setting_that_is_newer_than_the_model_does_not_make_a_rerun_another_job():
    # The hash that version 0.1.0, which had no init.upright, recorded for these photos.
    assert _job(recipe("dinov2"), ["a.jpg"], {"weights", "photos", "alpha"}).startswith("5e6888f051b70abd")


def test_a_folder_with_other_files_is_refused_as_output(photo_classes, tiny_config):
    with pytest.raises(UserError, match="is not a model"):
        init(photo_classes, out=photo_classes, config=tiny_config)


def test_no_readable_photo_is_an_error_that_names_one(tmp_path, tiny_config):
    (tmp_path / "bad.jpg").write_text("no")
    with pytest.raises(UserError, match=r"None of the sampled photos.*bad\.jpg"):
        init(tmp_path, out=tmp_path / "model", config=tiny_config)


def test_backbone_weights_can_come_from_a_local_file(photo_classes, tiny_config, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "w.safetensors")
    config = recipe(tiny_config, {"model.backbone": "test_resnet", "init.weights": str(tmp_path / "w.safetensors")})
    model = load(init(photo_classes, out=tmp_path / "model", config=config).model)
    assert torch.equal(next(model.backbone.parameters()), weights["conv1.0.weight"])
    safetensors.torch.save_file({name: each + 1 for name, each in weights.items()}, tmp_path / "w.safetensors")
    with pytest.raises(UserError, match=r"the file of init\.weights has changed"):
        init(photo_classes, out=tmp_path / "model", config=config)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_vit2"])
def test_another_networks_weights_are_refused(photo_classes, tiny_config, tmp_path, backbone):
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors")
    config = recipe(tiny_config, {"model.backbone": backbone, "init.weights": str(tmp_path / "w.safetensors")})
    with pytest.raises(UserError, match=f"not the weights of {backbone}"):
        init(photo_classes, out=tmp_path / "model", config=config)


def test_two_processes_fit_the_whitening_of_one(photo_classes, tiny_config, tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "model: {backbone: vgg11, clusters: 4}\ninit: {weights: random}\nimage: {sizes: [64]}\nwhitening: {dim: 6}"
    )
    arguments = ["init", photo_classes, "--out", tmp_path / "two", "--config", tmp_path / "recipe.yaml"]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launcher, "-m", "landmark_retrieval", *arguments], check=True)
    init(photo_classes, out=tmp_path / "one", config=tmp_path / "recipe.yaml")

    one, two = (load(tmp_path / name).describe(sorted(photo_classes.glob("*/0.jpg"))) for name in ("one", "two"))

    assert one.shape == (6, 6)
    np.testing.assert_allclose(two @ two.T, one @ one.T, atol=0.02)
