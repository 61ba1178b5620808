"""JPEG files of mixed shapes to a store, on a GPU: in a new process, or warm with either recipe."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import yaml

from eval.harness import record_gpu
from eval.speed.contenders import ON_GPU, gpu_lineup, runtime_options
from eval.speed.extraction import Extraction, require_agreement
from eval.speed.pipeline_baselines import Settings
from eval.speed.seeded_inputs import seeded_model, seeded_recipe, write_mixed_shapes
from landmark_retrieval import open_store

RECIPES = {"default": "balanced", "paper": "paper"}
OXFORD = 845 if ON_GPU else 6
REPEATS = 2 if ON_GPU else 1


def warm(part, scratch):
    lineup, count = gpu_lineup(), 6 * OXFORD if ON_GPU else OXFORD
    photos = write_mixed_shapes(scratch / "photos", count, tiny=not ON_GPU)
    model = seeded_model(photos, seeded_recipe(RECIPES[part], tiny=not ON_GPU), lineup.ours[0])
    extraction = Extraction(model, photos, count, lineup, scratch)
    extraction.add_ours(passes=1 + REPEATS)
    extraction.add_eager()
    record_gpu(part, extraction.measure(repeats=1))  # in case compiling fails or runs out of time
    extraction.add_compiled()
    record_gpu(part, extraction.measure(REPEATS))


def cold(scratch):
    """Whole commands, each with no kernels built yet. The baseline is eager: compiling would only add to its time."""
    lineup, photos = gpu_lineup(), write_mixed_shapes(scratch / "photos", OXFORD, tiny=not ON_GPU)

    def seconds(*words):
        began, caches = time.perf_counter(), {"TRITON_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
        subprocess.run([sys.executable, "-m", *map(str, words)], check=True, env=os.environ | caches)
        return time.perf_counter() - began

    def add(name, ours, *words):
        rows.append({"name": name, "precision": precision, "ours": ours, "seconds": seconds(*words)})

    (scratch / "recipe.yaml").write_text(yaml.safe_dump(asdict(seeded_recipe("balanced", tiny=not ON_GPU))))
    extract = "landmark_retrieval", "extract", photos, *runtime_options(lineup.ours[0])
    first, second, plain, rows = scratch / "first", scratch / "second", scratch / "plain.npy", []
    first_seconds = seconds(*extract, "--out", first, "--config", scratch / "recipe.yaml")
    record_gpu("cold", result := {"photos": OXFORD, "first_seconds": first_seconds, "rows": rows})
    (precision,) = open_store(first).precisions
    add(f"ours, {precision}", True, *extract, "--out", second, "--model", first)
    for workers in lineup.workers if ON_GPU else [0]:
        settings = Settings(precision, lineup.batches[0], workers)
        add(
            f"timm, {settings}",
            False,
            "eval.speed.pipeline_baselines",
            first,
            photos,
            plain,
            lineup.device,
            *settings[:3],
        )
        require_agreement(np.asarray(open_store(second).descriptors), np.load(plain))
        record_gpu("cold", result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cold", *RECIPES])
    part = parser.parse_args().part
    with tempfile.TemporaryDirectory() as scratch:
        if part == "cold":
            cold(Path(scratch))
        else:
            warm(part, Path(scratch))


if __name__ == "__main__":
    main()
