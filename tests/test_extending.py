"""docs/extending.md, run as its reader would, in processes that have not imported the parts."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from landmark_retrieval import UserError, cli, init, load, open_store, parts, recipe

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()
TINY = {"model.backbone": "test_resnet", "init.weights": "random", "image.sizes": "[64]", "train.steps": "4"}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def folder(tmp_path, photo_classes, monkeypatch):
    (tmp_path / "my_parts.py").write_text("\n".join(blocks("python")))
    (tmp_path / "my_recipe.yaml").write_text(blocks("yaml")[0])
    (tmp_path / "photos").symlink_to(photo_classes)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("my_parts", None)


def test_a_head_and_a_loss_from_a_file_train_under_torchrun_then_extract_and_search(folder, capsys):
    train, extract, query = (shlex.split(line)[1:] for line in blocks("sh")[0].splitlines())
    tiny = [word for name, value in TINY.items() for word in (f"--{name}", value)]
    subprocess.run([sys.executable, *TORCHRUN, "-m", "landmark_retrieval", *train, *tiny], check=True)

    assert cli.main(extract[:-2]) == 1
    assert "--import my_parts.py" in capsys.readouterr().err and "my_parts" not in sys.modules
    assert cli.main(extract) == 0 and open_store("store").descriptors.shape == (24, 128)
    capsys.readouterr()
    assert cli.main([*query, "--json", "--report", "matches.html", "--rerank", "local"]) == 0
    assert json.loads(capsys.readouterr().out)["results"][0][0]["name"] == "class_0/0.jpg"
    start = load(init("photos", out="start", config=recipe("my_recipe.yaml", TINY)).model)
    assert not torch.equal(load("model").head.project.weight, start.head.project.weight)


def test_a_backbone_from_a_file_works_with_netvlad(folder):
    config = recipe("paper", {"model.backbone": "my_parts.py:ShuffleNet", "model.clusters": 2, "image.sizes": [96]})
    model = load(init("photos", out="model", config=config).model)
    assert type(model.backbone).__name__ == "ShuffleNet"
    np.testing.assert_allclose(np.linalg.norm(model.describe("photos/class_0/0.jpg")), 1, atol=1e-5)


def test_a_head_starts_itself_and_state_that_would_be_lost_is_refused(folder):
    source = """
class Centred(lr.Head):
    def __init__(self, channels, kept):
        super().__init__()
        self.dim, self.kept = channels, kept
        self.register_buffer("mean", torch.zeros(channels), persistent=kept)

    def start(self, vectors, config):
        self.mean.copy_(vectors.mean(dim=0) + 1)

    def forward(self, features):
        return features.map.mean(dim=(2, 3)) - self.mean
"""
    Path("my_parts.py").write_text(blocks("python")[0] + source)
    config = recipe("paper", TINY | {"model.head": "my_parts.py:Centred", "model.head_options": {"kept": True}})
    assert load(init("photos", out="model", config=config).model).head.mean.min() >= 1
    with pytest.raises(UserError, match="other descriptors once loaded"):
        init("photos", out="lost", config=recipe(config, {"model.head_options": {"kept": False}}))


@pytest.mark.parametrize("part", ["head", "backbone"])
@pytest.mark.parametrize("name", ["trap.py:Trap", "trap:Trap", "os:system", "builtins:print"])
def test_opening_a_model_runs_no_code_that_the_file_names(part, name, tiny_model, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for file in tiny_model.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    description = json.loads(Path("model.json").read_text())
    description["model"][part] = name
    Path("model.json").write_text(json.dumps(description))
    with pytest.raises(UserError, match=r"--import|must be a subclass"):
        load(tmp_path)
    assert not Path("sprung").exists()


def test_an_installed_packages_parts_are_found(folder, monkeypatch):
    init("photos", out="model", config=recipe("my_recipe.yaml", TINY))
    del sys.modules["my_parts"]
    (info := folder / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{parts.ENTRY_POINTS}]\nmine = my_parts\n")
    monkeypatch.syspath_prepend(folder)
    assert type(load("model").head).__name__ == "AttentionPool"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.head": "vlad"}, "netvlad, attended"),
        ({"model.head": "absent.py:Head"}, "no file"),
        ({"model.head": "my_parts.py:Pool"}, "nothing called Pool"),
        ({"model.head": "my_parts.py:SoftNeighbours"}, "subclass of landmark_retrieval.Head"),
        ({"model.head_options": {"size": 3}}, "size.*options are: dim"),
    ],
)
def test_a_mistake_in_naming_a_part_is_explained(folder, changes, message):
    with pytest.raises(UserError, match=message):
        init("photos", out="model", config=recipe("my_recipe.yaml", TINY | changes))
