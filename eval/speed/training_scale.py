"""Training on a generated GLDv2 root of the real size and on one of a tenth: the list, memory and a round's cost."""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from eval.harness import record
from eval.inputs.gldv2_root import write_gldv2_root
from eval.inputs.training_jobs import small_config
from landmark_retrieval import Runtime
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.training import initialisation
from landmark_retrieval.training.run_folder import RunFolder
from landmark_retrieval.training.trainer import Trainer
from landmark_retrieval.training.training_run import create_pools


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def measure(root, rounds, pool_classes):
    """The list's cost covers all that grows with it: reading, sampling, and setting up the trainer and its split."""
    changes = {"train.steps": 10**6, "train.batch": 6, "mining.classes": pool_classes, "model.pools": [1]}
    config, runtime = small_config(changes | {"image.sizes": [64]}), Runtime(device="cpu")
    model = initialisation.start_model(
        initialisation.new_model(config), sorted((root / "originals").iterdir()), config, runtime
    )
    before, began = resident_mb(), time.perf_counter()
    data = read_labelled(root)
    sample = initialisation.sample_photos(len(data), data.path, config)
    folder = RunFolder(root / "out")
    trainer = Trainer(model, create_pools(data, config, folder), sample, config, runtime, folder)
    result = {
        "photos": len(data),
        "classes": len(data.classes),
        "list_seconds": time.perf_counter() - began,
        "list_peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6 - before,
    }
    seconds, memory = [], []
    for _ in range(rounds):
        began = time.perf_counter()
        trainer.train_round()
        seconds.append(time.perf_counter() - began)
        memory.append(round(resident_mb()))
    return result | {"steps": trainer.state.step, "round_seconds": statistics.median(seconds), "mb_by_round": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=1_580_470)
    parser.add_argument("--classes", type=int, default=81_313)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--pool-classes", type=int, default=512)
    options, result = parser.parse_args(), {}
    for name, divisor in (("full", 1), ("tenth", 10)):
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))  # for a peak memory of its own
        with tempfile.TemporaryDirectory() as folder, fresh:
            root = write_gldv2_root(Path(folder), options.photos // divisor, options.classes // divisor)
            result[name] = fresh.submit(measure, root, options.rounds, options.pool_classes).result()
    result["round_ratio"] = result["full"]["round_seconds"] / result["tenth"]["round_seconds"]
    record("training_scale", result)


if __name__ == "__main__":
    main()
