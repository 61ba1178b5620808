"""`train` on a GPU, killed and resumed (`paper`) or under torchrun with NCCL (`balanced`), against a run left alone.

A GPU's gradients vary in their rounding, so a second run that is left alone shows how far two runs may differ.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import yaml

from eval.harness import record_gpu
from eval.inputs.training_jobs import weights
from eval.speed.contenders import ON_GPU, gpu_lineup, runtime_options
from eval.speed.seeded_inputs import seeded_recipe, write_labelled
from landmark_retrieval import Describer, init, load, open_store, train
from landmark_retrieval.training.checkpoint import read_checkpoint
from landmark_retrieval.training.run_folder import RunFolder

CLASSES, STEPS = (32, 8) if ON_GPU else (3, 3)
# The steps fit in one round, so that rounding cannot change which triplets are mined.
SETTINGS = {"train.steps": STEPS, "train.batch": 2 if ON_GPU else 1, "train.warmup": 2, "validation.classes": 0}
SETTINGS |= {"train.checkpoint_seconds": 0, "loss.margin": 4, "whitening.dim": 4}
TORCHRUN = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1", "-m"


def python(*words):
    return [sys.executable, "-m", *map(str, words)]


def killed_and_resumed(arguments, out, photos, runtime):
    checkpoint, saves = RunFolder(out).checkpoint, set()
    with subprocess.Popen(python(*arguments)) as process:
        while process.poll() is None and len(saves) < STEPS // 2:
            saves |= {checkpoint.stat().st_mtime_ns} if checkpoint.exists() else set()
            time.sleep(0.005)
        process.kill()
    step = read_checkpoint(checkpoint).values["position"]["step"]
    assert 0 < step < STEPS, f"the kill came at step {step} of {STEPS}"
    subprocess.run(python(*arguments), check=True)
    return f"`paper`, killed after step {step} and resumed"


def under_torchrun(arguments, out, photos, runtime):
    subprocess.run(python(*TORCHRUN, *arguments), check=True)
    extract = "landmark_retrieval", "extract", photos, "--out", out.with_name("store"), "--model", out
    subprocess.run(python(*TORCHRUN, *extract, *runtime_options(runtime)), check=True)
    store = open_store(out.with_name("store"))
    alone = Describer(load(out), runtime).describe([photos / name for name in store.names])
    assert np.vecdot(alone, np.asarray(store.descriptors)).min() > 0.99, "extract differs under torchrun"
    return f"`balanced`, under torchrun with one process and {'NCCL' if ON_GPU else 'gloo'}"


PARTS = {"resume": ("paper", killed_and_resumed), "nccl": ("balanced", under_torchrun)}


def check(part, scratch):
    (name, disturbed), runtime = PARTS[part], gpu_lineup().ours[0]
    if name == "paper" and not ON_GPU:  # the interpreter would take minutes over VGG's 512 channels
        runtime = replace(runtime, backend="torch")
    config = seeded_recipe(name, not ON_GPU, SETTINGS)
    photos, out = write_labelled(scratch / "photos", CLASSES, tiny=not ON_GPU), scratch / "disturbed"
    start = init(photos, out=scratch / "start", config=config, runtime=runtime).model
    alone, again = (
        weights(train(photos, out=scratch / run, model=start, config=config, runtime=runtime).model) for run in "ab"
    )
    (recipe := scratch / "recipe.yaml").write_text(yaml.safe_dump(asdict(config)))
    arguments = "landmark_retrieval", "train", photos, "--out", out, "--model", start, "--config", recipe
    run = disturbed([*arguments, *runtime_options(runtime)], out, photos, runtime)
    moved = (alone - weights(start)).norm()
    difference, rounding = (float((each - alone).norm() / moved) for each in (weights(out), again))
    record_gpu(part, {"run": run, "steps": STEPS, "difference": difference, "rounding": rounding})
    assert difference <= max(0.01, 3 * rounding), f"{run}: off by {difference:.1%} of how far the weights moved"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    with tempfile.TemporaryDirectory() as scratch:
        check(parser.parse_args().part, Path(scratch))


if __name__ == "__main__":
    main()
