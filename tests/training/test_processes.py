"""Small forms of the checks in eval/."""

import os
import signal
import time

import pytest

from eval.inputs.gldv2_root import write_gldv2_root
from eval.inputs.training_jobs import launch, small_config, write_classes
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


def test_a_killed_run_ends_with_the_same_bits(data, tmp_path):
    config = small_config({"train.steps": 18, "train.checkpoint_seconds": 0})
    result = training_kills.killed_run(data, tmp_path, config, kills=2)
    assert result["kills"] and result["same_weights"] and result["same_log"]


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
