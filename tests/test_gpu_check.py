"""The GPU check: how it runs its parts, that its comparisons can fail, and one part's rehearsal."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from eval import harness, run, tables
from eval.speed import training_round
from eval.speed.contenders import gpu_lineup
from eval.speed.extraction import require_agreement
from eval.speed.seeded_inputs import seeded_model, seeded_recipe, write_labelled
from eval.speed.speed_tables import ratios
from landmark_retrieval import Runtime
from landmark_retrieval.data.labelled import read_labelled

pytest.importorskip("triton")


def test_a_part_that_fails_hangs_or_lacks_a_package_loses_no_other(tmp_path, monkeypatch):
    scripts = {
        "fails": "raise SystemExit(1)",
        "hangs": "from eval import harness; import time; harness.update('gpu', 'early', 1); time.sleep(600)",
        "works": "from eval import harness; harness.update('gpu', 'late', 2)",
    }
    for name, code in scripts.items():
        (tmp_path / f"{name}.py").write_text(code)
    parts = {"fails": run.Part("fails"), "hangs": run.Part("hangs", limit=5), "works": run.Part("works")}
    parts |= {"lacks": run.Part("works", ("json", "no_such_package")), "float16": run.Part("works")}
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(run, "ON_GPU", parts)
    monkeypatch.setattr(harness, "RESULTS", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)

    outcomes = run.check_gpu(list(parts), minutes=5, precision_options=())

    assert outcomes == {
        "fails": "failed",
        "hangs": "out of time",
        "works": "passed",
        "lacks": "skipped: it needs no_such_package",
        "float16": "skipped: it needs --weights",
    }
    assert run.check_gpu(["works"], minutes=0, precision_options=()) == {"works": "not reached"}
    kept = json.loads((tmp_path / "gpu.json").read_text())
    assert (kept["early"], kept["late"]) == (1, 2)
    assert {name: entry["outcome"] for name, entry in kept["outcomes"].items()} == outcomes


def test_a_rehearsal_runs_from_a_checkout_and_records_nothing(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "EVAL_RESULTS": str(tmp_path), "PYTHONPATH": ""}
    command = [sys.executable, run.__file__, "--gpu", "default"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | hidden, text=True)
    assert "| ours, float16 |" in printed and "| timm, float16, compiled," in printed and "default: passed" in printed
    assert not list(tmp_path.iterdir())


def test_the_training_round_notices_a_gradient_that_is_a_tenth_too_large(tmp_path, monkeypatch):
    from landmark_kernels import fused

    config = seeded_recipe("paper", True, training_round.SETTINGS | {"train.steps": 1, "train.batch": 1})
    photos = write_labelled(tmp_path / "photos", classes=2, tiny=True)
    model = seeded_model(photos, config, Runtime("cpu", "float32"))
    lineup = gpu_lineup()._replace(ours=[Runtime(precision="float32", backend="triton")], precisions=[])
    case = training_round.Round(model, read_labelled(photos), config, lineup, tmp_path)
    assert case.gradient_errors()["ours, float32"] < 0.01

    # The kernels have passed their self-test by now, so only the comparison stands in the way.
    right = fused.feature_gradients
    monkeypatch.setattr(fused, "feature_gradients", lambda *arguments: 1.1 * right(*arguments))
    with pytest.raises(AssertionError, match="the gradients differ"):
        case.gradient_errors()


def test_descriptors_of_the_wrong_photos_do_not_agree_however_alike_all_are():
    rows = 1 + 0.01 * np.random.default_rng(0).normal(size=(20, 64))
    assert require_agreement(rows, rows) == pytest.approx(1)
    with pytest.raises(AssertionError, match="disagree"):
        require_agreement(rows, np.roll(rows, 1, axis=0))


def test_ratios_are_against_the_best_baseline_and_the_best_in_the_same_precision():
    timed = [
        (True, "int8", 1),
        (True, "float32", 4),
        (False, "bfloat16", 3),
        (False, "float32", 9),
        (False, "float32", 6),
    ]
    rows = [dict(zip(("ours", "precision", "seconds"), each, strict=True)) for each in timed]
    assert [times for _, *times in ratios(rows)] == [["3.00×", ""], ["0.75×", "1.50×"], *[["", ""]] * 3]


def test_every_part_has_its_table_in_the_docs():
    page = Path(tables.DOCS, "gpu.md").read_text()
    assert all(
        f"<!-- gpu_{part} -->" in page and f"gpu_{part}" in tables.TABLES for part in run.ON_GPU.keys() - {"tests"}
    )
