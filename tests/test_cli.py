import json
import subprocess
import sys

import pytest
import torch

import landmark_retrieval
from landmark_retrieval import cli, load
from landmark_retrieval.arguments import parse
from landmark_retrieval.training import initialisation

TINY = ["--model.backbone", "test_resnet", "--init.weights", "random", "--model.clusters", "2"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "landmark_retrieval", "train", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "--train.steps" in run.stdout
    assert "rich" in imported
    assert not imported & {"torch", "timm", "faiss", "matplotlib", "scipy"}


def test_every_public_name_exists_and_every_command_has_help(capsys):
    assert all(callable(getattr(landmark_retrieval, name)) for name in landmark_retrieval.__all__)
    for name in landmark_retrieval.COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            cli.main([name, "--help"])
        assert "--json" in capsys.readouterr().out


def test_settings_on_the_command_line_override_the_recipe(photo_classes, tmp_path, capsys):
    (tmp_path / "r.yaml").write_text("model: {clusters: 9}\nimage: {resize: aspect}")
    settings = ["--config", str(tmp_path / "r.yaml"), "--image.sizes", "96", "128", "--model.pools", "[1,2]"]
    assert cli.main(["init", str(photo_classes), "--out", str(tmp_path / "m"), "--json", *settings, *TINY]) == 0
    assert json.loads(capsys.readouterr().out)["dim"] == 2 * 96
    model = load(tmp_path / "m")
    assert (model.image.sizes, model.image.resize, model.config.pools) == ((96, 128), "aspect", (1, 2))


def test_a_misspelt_option_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["init", "photos", "--out", "m", "--model.cluster", "3"])
    assert "--model.cluster 3. Did you mean --model.clusters?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (torch.OutOfMemoryError("CUDA out of memory"), 1, "--batch_size"),
        (RuntimeError("MPS backend out of memory"), 1, "--batch_size"),
        (MemoryError(), 1, "out of memory"),
        (OSError(28, "No space left on device"), 1, "No space left"),
    ],
)
def test_faults_outside_the_program_end_with_a_message(
    fault, status, message, photo_classes, tmp_path, monkeypatch, capsys
):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(initialisation, "initialise", fail)
    assert cli.main(["init", str(photo_classes), "--out", str(tmp_path)]) == status
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out


def help_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    return " ".join(capsys.readouterr().out.split())


def test_help_lists_the_commands_own_settings_with_its_own_recipes_defaults(capsys):
    extract, train = help_of("extract", capsys), help_of("train", capsys)
    assert "dinov2.lvd142m)" in extract and "(default: 224)" in extract and "vgg16.tv_in1k" not in extract
    assert "vgg16.tv_in1k" in train and "(default: 336)" in train and "--mining.gap" in train
    assert not any(f"--{section}." in extract for section in ("train", "mining", "loss", "validation"))


def test_options_are_accepted_with_hyphens_and_values_keep_theirs():
    words = "train a-b --out=c-d --batch-size 3 --train.head-rate 1e-3 --no-clean --model.local_dim 2"
    given = {"data": "a-b", "out": "c-d", "batch_size": 3, "train.head_rate": "1e-3", "clean": False}
    assert parse(words.split()) == ("train", given | {"model.local_dim": "2"})
    assert parse(["search", "--rerank-options", "{k: 1e-3}", "--", "s", "--a-b.jpg"])[1] == {
        "store": "s",
        "photos": ["--a-b.jpg"],
        "rerank_options": {"k": 0.001},
    }
