"""Training under torchrun against training in one process, on the CPU in float32."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import yaml

from eval.harness import record
from eval.inputs.training_jobs import small_config, weights, write_classes
from landmark_retrieval import Runtime, init, train

EXACT = Runtime(device="cpu", precision="float32")
# The last two have one triplet a step: fewer triplets than processes, and then fewer photos too.
CASES = {
    "triplets": (2, {}),
    "accumulated_multi_similarity": (2, {"loss.name": "multi-similarity", "train.accumulate": 2}),
    "arcface": (2, {"loss.name": "arcface"}),
    "one_triplet": (2, {"train.batch": 1}),
    "a_process_without_a_photo": (4, {"train.batch": 1}),
}


def compare(data, folder, processes, changes):
    """How far the two runs' losses differ, and their weights, as a fraction of how far training moved them."""
    config = small_config(changes)
    photos = data if data.is_dir() else data.parent
    start = weights(init(photos, out=folder / "start", config=config, runtime=EXACT).model)
    alone = train(data, out=folder / "alone", config=config, runtime=EXACT)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(asdict(config)))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, f"--nproc-per-node={processes}", "-m", "landmark_retrieval", "train", data, "--json"]
    options = ["--out", folder / "shared", "--config", folder / "recipe.yaml", "--device=cpu", "--precision=float32"]
    shared = json.loads(subprocess.run([*command, *options], check=True, stdout=subprocess.PIPE).stdout)
    moved, apart = weights(alone.model) - start, weights(shared["model"]) - weights(alone.model)
    return {
        "processes": processes,
        "steps": len(shared["losses"]),
        "loss_difference": float(np.abs(np.subtract(shared["losses"], alone.losses)).max()),
        "weight_difference": float(apart.norm() / moved.norm()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    steps = {"train.steps": parser.parse_args().steps}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = write_classes(folder / "data")
        result = {
            case: compare(data, folder / case, count, steps | changes) for case, (count, changes) in CASES.items()
        }
    record("training_processes", result)
    assert all(case["weight_difference"] < 0.01 for case in result.values())


if __name__ == "__main__":
    main()
