import copy
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from torch import nn

import landmark_retrieval as lr
from landmark_retrieval import UserError, cli, parts
from landmark_retrieval.inference import batching
from landmark_retrieval.models import known_networks
from landmark_retrieval.ranking import store_describer
from landmark_retrieval.training.trainer import Trainer

FLOAT32 = lr.Runtime(precision="float32")
TRAINING = {"train.steps": 4, "train.batch": 2, "train.warmup": 0, "train.backbone_rate": 1e-2, "train.frozen": 1}
TRAINING |= {"train.augment": False, "whitening.dim": 0, "validation.classes": 0, "loss.name": "multi-similarity"}
NETS = """
import pathlib, torch, landmark_retrieval as lr

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 12, 8, 8)

    def forward(self, x):
        return self.conv(x).relu().amax((2, 3))

def net():
    return lr.wrap(Net(), 48)

def built():
    return lr.wrap(torch.nn.Sequential(Net()), 48)

def wipe():
    pathlib.Path("wiped").touch()
"""


class Net(nn.Module):
    """It has tied and unused layers, batch norm and dropout, needs contiguous input, and drops a batch's lone axis."""

    def __init__(self, power, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.top, self.unused, self.drop = nn.Conv2d(8, 16, 3, 2), nn.Linear(2, 2), nn.Dropout()
        self.again, self.power = self.top, power

    def pool(self, cells):
        return cells.abs().pow(self.power).mean(2).pow(1 / self.power)

    def forward(self, x):
        x = self.top(self.stem(x.view(len(x), -1).view(x.shape)))
        return 50 * self.drop(self.pool(x.flatten(2))).squeeze()


class MaxNet(Net):
    def pool(self, cells):
        return cells.amax(2)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Call it to be as a new process is."""

    def forget():
        monkeypatch.setattr(known_networks, "_passed", {})
        monkeypatch.setattr(parts, "_named", {})
        store_describer._loaded.cache_clear()
        sys.modules.pop("my_nets", None)

    forget()
    yield forget
    forget()


def by_hand(network, paths, size, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    pixels = np.stack([Image.open(path).resize(size, Image.Resampling.BILINEAR) for path in paths])
    x = torch.from_numpy((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2).contiguous()
    return F.normalize(copy.deepcopy(network).eval()(x)).detach().numpy()


def test_descriptors_are_the_networks_own_under_the_given_preprocessing(photo_classes):
    paths, network = sorted(photo_classes.glob("*/0.jpg")), Net(3)
    colours = {"mean": (0.1, 0.5, 0.9), "std": (1, 0.5, 2)}
    model = lr.wrap(network, 100, resize="aspect", multiple=14, **colours)
    expected = by_hand(network, paths, (98, 70), **colours)
    np.testing.assert_allclose(model.describe(paths, "float32"), expected, atol=1e-5)
    thin = lr.wrap(network, 100, resize="aspect").describe(np.zeros((1, 500, 3), np.uint8))
    assert np.linalg.norm(thin) == pytest.approx(1, abs=1e-5)


def test_a_bare_module_is_scored_stored_and_searched_and_stays_as_it_was(
    photo_classes, tmp_path, leave_one_out_map, capsys
):
    network, paths = Net(3).double().train(), sorted(photo_classes.glob("*/*.jpg"))
    before, expected = copy.deepcopy(network.state_dict()), by_hand(Net(3), paths, (224, 224))
    scored = lr.evaluate("folder", photo_classes, model=network, report=tmp_path / "report.html")
    assert scored.map == pytest.approx(leave_one_out_map(expected, [path.parent for path in paths]), abs=0.5)
    assert "224 × 224" in capsys.readouterr().err
    lr.extract(photo_classes, out=tmp_path / "store", model=network, runtime=FLOAT32)
    np.testing.assert_allclose(np.asarray(lr.open_store(tmp_path / "store").descriptors), expected, atol=1e-3)
    assert lr.search(tmp_path / "store", paths[5], runtime=FLOAT32).results[0][0].name == "class_1/1.jpg"
    assert network.training and all(each.requires_grad for each in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("other", [lambda: MaxNet(3), lambda: Net(3.0001)])
def test_equal_weights_with_other_code_share_no_store_or_cache(other, photo_classes, tmp_path):
    for network in Net(3), other(), Net(3):
        lr.evaluate("folder", photo_classes, model=lr.wrap(network, 48), cache=tmp_path / "cache")
    assert len(list((tmp_path / "cache").iterdir())) == 2
    lr.extract(photo_classes, out=tmp_path / "store", model=lr.wrap(Net(3), 48))
    with pytest.raises(UserError, match="another model"):
        lr.extract(photo_classes, out=tmp_path / "store", model=lr.wrap(other(), 48))
    with pytest.raises(lr.UserError, match="another model"):
        lr.search(tmp_path / "store", photo_classes / "class_0/0.jpg", model=lr.wrap(other(), 48))


def test_a_store_goes_on_where_another_machine_rounded_the_probe_the_other_way(photo_classes, tmp_path):
    here, there = lr.wrap(Net(3), 48), lr.wrap(Net(3), 48)
    there.backbone.probe += 1e-4
    assert here.fingerprint() != there.fingerprint()
    lr.extract(photo_classes, out=tmp_path, model=there)
    assert lr.extract(photo_classes, out=tmp_path, model=here).unchanged == 24


def test_a_saved_model_takes_only_code_that_gives_its_output(photo_classes, tmp_path, forget):
    paths = sorted(photo_classes.glob("*/0.jpg"))
    lr.save(lr.wrap(Net(3), 80), tmp_path)
    lr.wrap(MaxNet(3), 80)  # a later one with the same layers
    expected = by_hand(Net(3), paths, (80, 80))
    np.testing.assert_allclose(lr.load(tmp_path).describe(paths, "float32"), expected, atol=1e-5)
    forget()
    with pytest.raises(UserError, match=r"--import FILE\.py:NAME"):
        lr.load(tmp_path)
    for network, words in (MaxNet(3), "other vectors"), (Net(2), "other vectors"), (nn.Linear(1, 1), "other layers"):
        with pytest.raises(UserError, match=words):
            lr.load(tmp_path, network=network)
    loaded = lr.load(tmp_path, network=Net(3, seed=1))
    np.testing.assert_allclose(loaded.describe(paths, "float32"), expected, atol=1e-5)


def test_the_command_line_runs_only_code_that_the_user_names(photo_classes, tmp_path, monkeypatch, capsys, forget):
    def run(*words):
        forget()
        status, output = cli.main([*map(str, words), "--json"]), capsys.readouterr()
        return output.err if status else json.loads(output.out)

    monkeypatch.chdir(tmp_path)
    Path("my_nets.py").write_text(NETS)
    query = photo_classes / "class_2/0.jpg"
    assert run("extract", photo_classes, "--out", "s", "--model", tmp_path / "my_nets.py:built")["described"] == 24
    assert run("extract", photo_classes, "--out", "s", "--model", "my_nets.py:built")["unchanged"] == 24
    assert "'my_nets.py:built'" in run("search", "s", query)
    assert "my_nets" not in sys.modules
    for option in "--model", "--import":
        assert run("search", "s", query, option, "my_nets.py:built")["results"][0][0]["name"] == "class_2/0.jpg"
    assert "other layers" in run("search", "s", query, "--model", "my_nets.py:net")
    manifest = Path("s/model/model.json")
    manifest.write_text(manifest.read_text().replace("my_nets.py:built", "my_nets.py:wipe"))
    assert "--import" in run("search", "s", query, "--import", "my_nets.py")
    assert not Path("wiped").exists()
    run("extract", photo_classes, "--out", "c", "--model", "my_nets.py:Net")
    assert run("search", "c", query, "--import", "my_nets.py")["results"][0][0]["name"] == "class_2/0.jpg"
    assert "needs arguments" in run("extract", photo_classes, "--out", "x", "--model", "torch.nn:Linear")
    assert "must give an nn.Module" in run("extract", photo_classes, "--out", "x", "--model", "my_nets.py:wipe")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x, r"returns \(2, 3, 32, 32\)"),
        (lambda x: {"vector": x}, "returns a dict"),
        (lambda x: x.mean((2, 3)) / 0, "not finite"),
        (lambda x: x.mean((2, 3)) + torch.rand(3), "chance"),
        (lambda x: x.mean((2, 3)) - x.mean((0, 2, 3)), "other photos"),
        (lambda x: x.view(len(x), 3 * 224 * 224), "another size"),
    ],
)
def test_a_network_that_gives_no_steady_vector_is_refused(function, words):
    with pytest.raises(UserError, match=words):
        lr.wrap(Calls(function), 32)


@pytest.mark.parametrize("options", [{"size": (480, 640)}, {"mean": 0.5}, {"std": (1, 0, 1)}, {"multiple": 0}])
def test_bad_preprocessing_is_refused_by_name(options):
    with pytest.raises(UserError, match=f"{next(iter(options))} must be"):
        lr.wrap(Net(3), **options)


def test_half_precision_is_used_only_where_it_holds(photo_classes, capsys):
    paths = sorted(photo_classes.glob("*/0.jpg"))
    sound = lr.wrap(Net(3), 48)
    half, full = sound.describe(paths, "bfloat16"), sound.describe(paths, "float32")
    assert 1e-4 < np.abs(half - full).max() < 0.05
    fragile = lr.wrap(nn.Sequential(Net(3), nn.Linear(16, 16), Calls(lambda x: (x + 3000) - 3000)), 48)
    np.testing.assert_array_equal(fragile.describe(paths, "bfloat16"), fragile.describe(paths, "float32"))
    assert "runs in float32" in capsys.readouterr().err


@pytest.mark.parametrize("hooked", [False, True])
def test_threads_do_not_mix_up_what_a_network_keeps_during_a_call(hooked, photo_classes, monkeypatch):
    class Keeping(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Net(3)

        def forward(self, x):
            self.kept = self.net(x)
            time.sleep(0.005)
            return outside["kept"] if hooked else self.kept

    network, outside, paths = Keeping(), {}, sorted(photo_classes.glob("*/[01].jpg"))
    if hooked:
        network.net.register_forward_hook(lambda layer, x, y: outside.update(kept=y))
    model = lr.wrap(network, 80)
    monkeypatch.setattr(batching, "cores", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(batching, "set_own_threads", lambda count: None)
    np.testing.assert_allclose(model.describe(paths, "float32"), by_hand(Net(3), paths, (80, 80)), atol=1e-5)


def test_what_needs_local_features_is_refused_by_name(photo_classes, tmp_path):
    model, query = lr.wrap(Net(3), 48), photo_classes / "class_0/0.jpg"
    store = lr.extract(photo_classes, out=tmp_path / "store", model=model).store
    with pytest.raises(UserError, match="--rerank local needs"):
        lr.evaluate("folder", photo_classes, model=model, rerank="local")
    with pytest.raises(UserError, match="--rerank local needs"):
        lr.search(store, query, rerank="local")
    lr.search(store, query, report=tmp_path / "page.html")
    assert "What matched" not in (tmp_path / "page.html").read_text()
    with pytest.raises(UserError, match="--format onnx"):
        lr.export(store, format="onnx", out=tmp_path / "model.onnx")


def test_fine_tuning_freezes_leading_children_and_resumes(photo_classes, tmp_path, monkeypatch, forget):
    network, config = Net(3), lr.recipe("paper", TRAINING)
    whole = lr.train(photo_classes, out=tmp_path / "whole", model=lr.wrap(network, 48), config=config)
    torch.testing.assert_close(network.state_dict(), Net(3).state_dict(), rtol=0, atol=0)
    save_if_due = Trainer._save_if_due

    def interrupting(trainer):
        if trainer.state.step == 2:
            os.kill(os.getpid(), signal.SIGINT)
        save_if_due(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save_if_due", interrupting)
        lr.train(photo_classes, out=tmp_path / "resumed", model=lr.wrap(network, 48), config=config)
    forget()
    with pytest.raises(UserError, match="--model has changed"):
        lr.train(photo_classes, out=tmp_path / "resumed", model=lr.wrap(MaxNet(3), 48), config=config)
    resumed = lr.train(photo_classes, out=tmp_path / "resumed", model=lr.wrap(Net(3), 48), config=config)
    assert lr.load(resumed.model).fingerprint() == lr.load(whole.model).fingerprint()
    tuned = lr.load(whole.model).backbone.network
    torch.testing.assert_close(tuned.stem.state_dict(), network.stem.state_dict(), rtol=0, atol=0)
    assert (tuned.top.weight - network.top.weight).abs().max() > 1e-3


def test_a_sequential_network_runs_in_parts():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.SiLU(inplace=True), nn.AdaptiveMaxPool2d(1))
    backbone, pixels = lr.wrap(network, 32).backbone, torch.rand(2, 3, 32, 32)
    with torch.no_grad():
        middle = backbone(pixels, 0, 1)
        assert middle.shape == (2, 4, 30, 30)
        for _ in range(2):
            torch.testing.assert_close(backbone(middle, 1), network(backbone.normalised(pixels)).flatten(1))


def examples():
    return re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/your-own-network.md").read_text(), re.S
    )


def test_the_docs_example_scores_fine_tunes_and_compares_in_under_15_lines(photo_classes, tmp_path, monkeypatch):
    def tiny_resnet(weights):
        torch.manual_seed(0)
        return torchvision.models.resnet.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])

    recipe, wrap = lr.recipe, lr.wrap
    monkeypatch.setattr(torchvision.models, "resnet18", tiny_resnet)
    monkeypatch.setattr(lr, "wrap", lambda network, size: wrap(network, 32))
    monkeypatch.setattr(lr, "recipe", lambda name, changes: recipe(name, TRAINING | {"train.steps": 2} | changes))
    monkeypatch.chdir(tmp_path)
    Path("landmarks").symlink_to(photo_classes)
    Path("holidays").mkdir()
    for path in photo_classes.glob("*/*.jpg"):
        Path(f"holidays/100{path.parent.name[-1]}0{path.name}").symlink_to(path)
    exec(examples()[0], names := {"__name__": "example"})
    assert len(examples()[0].splitlines()) < 15
    difference = lr.compare(names["before"], names["after"]).differences[0]
    assert (difference.first, difference.second, difference.queries) == (names["before"].map, names["after"].map, 6)
    start, tuned = names["model"].backbone.network, lr.load("tuned").backbone.network
    assert torch.equal(start[6][0].conv1.weight, tuned[6][0].conv1.weight)
    assert not torch.equal(start[7][0].conv1.weight, tuned[7][0].conv1.weight)


def test_the_docs_lines_for_megaloc_and_salad_run(monkeypatch):
    monkeypatch.setattr(torch.hub, "load", lambda repository, name: Net(3))
    exec("\n".join(examples()[1:]), names := {})
    photo = np.zeros((300, 400, 3), np.uint8)
    shapes = [names[name]().read(photo).pixels[0].shape[:2] for name in ("megaloc", "salad")]
    assert shapes == [(300, 400), (322, 322)]
