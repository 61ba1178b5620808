"""Small forms of the checks in eval/."""

import os
import signal
import time

import pytest
import torch

from eval.inputs.gldv2_root import write_gldv2_root
from eval.inputs.training_jobs import launch, run_job, small_config, weights, write_classes, write_positions
from eval.reliability import training_kills, training_processes
from eval.speed import training_scale
from landmark_retrieval.training.checkpoint import read_checkpoint
from landmark_retrieval.training.event_log import read_events


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"))


def test_two_processes_with_one_triplet_between_them_give_the_weights_of_one(data, tmp_path):
    result = training_processes.compare(data, tmp_path, 2, {"train.batch": 1, "train.accumulate": 2})
    assert result["loss_difference"] < 1e-4
    assert result["weight_difference"] < 0.01


def test_two_processes_on_positions_give_the_weights_of_one(tmp_path):
    changes = {"loss.name": "multi-similarity", "train.blend": 0.5, "train.steps": 3}
    result = training_processes.compare(write_positions(tmp_path / "data"), tmp_path, 2, changes)
    assert result["loss_difference"] < 1e-4
    assert result["weight_difference"] < 0.01


def test_a_job_of_one_process_gives_the_weights_of_a_plain_run(data, tmp_path):
    launch(data, tmp_path / "plain", small_config()).join()
    assert run_job(data, tmp_path / "job", small_config(), processes=1) == [0]
    torch.testing.assert_close(weights(tmp_path / "job"), weights(tmp_path / "plain"))


IDLE_LAYER = """
import torch
from landmark_retrieval.models.heads.head import Head

class Mean(Head):
    def __init__(self, channels):
        super().__init__()
        self.dim, self.idle = channels, torch.nn.Linear(2, 2)

    def forward(self, features):
        return features.map.mean(dim=(2, 3))
"""


@pytest.mark.parametrize("part", ["backbone", "head"])
def test_parameters_without_a_gradient_do_not_end_a_job(data, tmp_path, part):
    """The transformer has an attention pool, as SigLIP has, which no head uses."""
    (tmp_path / "idle_layer.py").write_text(IDLE_LAYER)
    name = "test_vit3" if part == "backbone" else f"{tmp_path}/idle_layer.py:Mean"
    config = small_config({f"model.{part}": name, "train.steps": 3, "train.accumulate": 2, "validation.classes": 0})
    assert run_job(data, tmp_path / "out", config, processes=2) == [0, 0]


def test_a_killed_run_ends_with_the_same_bits(data, tmp_path):
    config = small_config({"train.steps": 18, "train.checkpoint_seconds": 0})
    result = training_kills.killed_run(data, tmp_path, config, kills=2)
    assert result["kills"] == 2 and result["same_weights"] and result["same_log"]


def test_sigterm_saves_first(data, tmp_path):
    process = launch(data, tmp_path, small_config({"train.steps": 10**6, "train.checkpoint_seconds": 10**6}))
    while process.is_alive() and len(read_events(tmp_path / "log.jsonl")) < 2:
        time.sleep(0.01)
    os.kill(process.pid, signal.SIGTERM)
    process.join()
    assert process.exitcode == 143
    saved = read_checkpoint(tmp_path / "checkpoint.safetensors")[1]["position"]["step"]
    assert saved >= read_events(tmp_path / "log.jsonl")[-1]["step"] > 0


@pytest.mark.skipif(not os.path.exists("/proc"), reason="memory is read from /proc")  # noqa: PTH110
def test_a_gldv2_root_trains(tmp_path):
    result = training_scale.measure(write_gldv2_root(tmp_path, 600, 40), rounds=2, pool_classes=8)
    assert (result["photos"], result["classes"]) == (600, 40)
    assert result["steps"] >= 2
