"""`train`, `extract` and `evaluate` on real photos through the Triton kernels, against PyTorch, with both recipes.

The two are compared in float32. A few photos also take a GPU's default path: float16, with VGG's activations fused.
Without a GPU the kernels run in Triton's interpreter, on smaller photos.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from landmark_kernels import fused

from eval.harness import DATA, record, use_interpreter
from eval.inputs.training_jobs import weights
from landmark_retrieval import Describer, Runtime, evaluate, extract, init, load, open_store, recipe, train

SMALL_SIZES = {"paper": 128, "dinov2": 224}
# Without the long warm-up, in which three steps would change nothing.
SETTINGS = {"train.steps": 3, "train.batch": 3, "train.warmup": 0, "validation.classes": 0, "whitening.dim": 0}
EACH, IN_FLOAT16 = 4, 4


def run(backend, photos, start, config, folder):
    runtime = Runtime(precision="float32", backend=backend)
    with (
        mock.patch.object(fused, "forward", wraps=fused.forward) as forward,
        mock.patch.object(fused, "backward", wraps=fused.backward) as backward,
    ):
        trained = train(photos, out=folder / "model", model=start, config=config, runtime=runtime)
        extract(photos, out=folder / "store", model=trained.model, runtime=runtime)
        scored = evaluate("folder", photos, model=trained.model, cache=folder / "cache", runtime=runtime)
    assert (backward.call_count >= trained.steps) == (backend == "triton"), "the wrong backend ran"
    return {"losses": trained.losses, "map": scored.map, "kernel_calls": forward.call_count + backward.call_count}


def compare(photos, config, folder):
    start = init(photos, out=folder / "start", config=config).model
    runs = {backend: run(backend, photos, start, config, folder / backend) for backend in ("torch", "triton")}
    theirs, ours = (weights(folder / backend / "model") for backend in runs)
    stores = [open_store(folder / backend / "store") for backend in runs]
    exact, through_kernels = (np.asarray(store.descriptors) for store in stores)
    tuned = Describer(load(folder / "triton/model"), Runtime(precision="float16", backend="triton"))
    halves = tuned.describe([photos / name for name in stores[0].names[:IN_FLOAT16]])
    return {
        "photos": len(exact),
        "size": config.image.sizes[0],
        "runs": runs,
        "weight_difference": float((ours - theirs).norm() / (theirs - weights(start)).norm()),
        "lowest_cosine": float(np.vecdot(exact, through_kernels).min()),
        "lowest_cosine_in_float16": float(np.vecdot(exact[:IN_FLOAT16], halves).min()),
    }


def require_agreement(case):
    theirs, ours = case["runs"].values()
    assert np.allclose(ours["losses"], theirs["losses"], atol=1e-3) and abs(ours["map"] - theirs["map"]) < 0.1, case
    assert case["weight_difference"] < 0.1 and min(case["lowest_cosine"], case["lowest_cosine_in_float16"]) > 0.99, case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, default=DATA / "landmarks", help="a folder for each class")
    parser.add_argument("--classes", type=int, default=9)
    parser.add_argument("--size", type=int)
    given, result = parser.parse_args(), {}
    if not (on_gpu := torch.cuda.is_available()):
        use_interpreter()
    with tempfile.TemporaryDirectory() as scratch:
        photos = Path(scratch, "photos")
        for landmark in sorted(filter(Path.is_dir, given.photos.resolve().iterdir()))[: given.classes]:
            (photos / landmark.name).mkdir(parents=True)
            for photo in sorted(landmark.iterdir())[:EACH]:
                (photos / landmark.name / photo.name).symlink_to(photo)
        for name, small in SMALL_SIZES.items():
            size = given.size or (None if on_gpu else small)
            config = recipe(name, SETTINGS | ({"image.sizes": [size], "train.size": size} if size else {}))
            result[name] = compare(photos, config, Path(scratch, name))
    record("backends", result)
    for case in result.values():
        require_agreement(case)


if __name__ == "__main__":
    main()
