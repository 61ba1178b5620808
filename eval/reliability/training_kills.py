"""A run killed with SIGKILL at random moments, some during a save, against one that is left alone."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from eval.harness import record
from eval.inputs.training_jobs import CACHED_VGG, launch, small_config, write_classes
from landmark_retrieval import load, train
from landmark_retrieval.files import PARTIAL
from landmark_retrieval.training.event_log import read_events


def killed_run(data, folder, config, kills):
    """Every second kill waits for a checkpoint to be half written; the others fall anywhere in a round.

    A run that is to be killed cannot end, so every kill lands, however late a busy machine delivers it.
    """
    began, alone, out = time.perf_counter(), folder / "alone", folder / "killed"
    launch(data, alone, config).join()
    events = len(read_events(alone / "log.jsonl"))
    pause = min((time.perf_counter() - began) / events, 0.5)
    rng, landed, during_save = np.random.default_rng(0), 0, 0
    for kill, due in enumerate(np.sort(rng.integers(1, 0.7 * events, kills))):
        process = launch(data, out, config, may_end=False)
        saving = f".checkpoint.safetensors.{process.pid}@*{PARTIAL}"
        while process.is_alive() and len(read_events(out / "log.jsonl")) < due:
            time.sleep(0.01)
        give_up = time.monotonic() + 20 * pause  # a run that has come to its end saves no more
        while kill % 2 and time.monotonic() < give_up and not any(out.glob(saving)):
            time.sleep(0.0002)
        time.sleep(0 if kill % 2 else rng.uniform(0, 2 * pause))
        process.kill()
        process.join()
        landed += process.exitcode == -9
        during_save += any(out.glob(saving))
    launch(data, out, config).join()
    first, second = (train(data, out=path, config=config) for path in (alone, out))  # finished: only read
    return {
        "steps": first.steps,
        "kills": landed,
        "during_a_save": during_save,
        "same_weights": load(alone).fingerprint() == load(out).fingerprint(),
        "same_log": (first.losses, first.validation) == (second.losses, second.validation),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    common = {"train.steps": 3 * kills, "train.checkpoint_seconds": 0}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = write_classes(folder / "data")
        runs = {"augmented_resnet": common, "cached_int8_vgg": common | CACHED_VGG}
        result = {run: killed_run(data, folder / run, small_config(runs[run]), kills) for run in runs}
    assert all(run["kills"] == kills and run["during_a_save"] for run in result.values()), result
    record("training_kills", result)
    assert all(run["same_weights"] and run["same_log"] for run in result.values())


if __name__ == "__main__":
    main()
