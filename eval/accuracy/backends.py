"""`train`, `extract` and `evaluate` on real photos with the Triton backend, against the PyTorch one, in float32.

Without a GPU the kernels run in Triton's interpreter.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import torch

from eval.harness import DATA, record
from landmark_retrieval import Runtime, evaluate, extract, init, open_store, recipe, train


def run(backend, photos, start, config, folder):
    runtime = Runtime(precision="float32", backend=backend)
    trained = train(photos, out=folder / "model", model=start, config=config, runtime=runtime)
    extract(photos, out=folder / "store", model=trained.model, runtime=runtime)
    scored = evaluate("folder", photos, model=trained.model, cache=folder / "cache", runtime=runtime)
    return trained.losses, np.array(open_store(folder / "store").descriptors), scored.map


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=336 if torch.cuda.is_available() else 128)
    size = parser.parse_args().size
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    config = recipe("quick", {"image.sizes": [size], "train.steps": 3, "train.batch": 3, "validation.classes": 0})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for landmark in sorted((DATA / "landmarks").iterdir())[:9]:
            (folder / "photos" / landmark.name).mkdir(parents=True)
            for photo in sorted(landmark.iterdir())[:4]:
                (folder / "photos" / landmark.name / photo.name).symlink_to(photo)
        start = init(folder / "photos", out=folder / "start", config=config).model
        runs = {
            backend: run(backend, folder / "photos", start, config, folder / backend) for backend in ("torch", "triton")
        }
    losses, descriptors, maps = zip(*runs.values(), strict=True)
    rankings = [np.argsort(-rows @ rows.T, axis=1) for rows in descriptors]
    result = {
        "photos": len(descriptors[0]),
        "size": size,
        "losses": dict(zip(runs, losses, strict=True)),
        "map": dict(zip(runs, maps, strict=True)),
        "largest_descriptor_difference": float(np.abs(np.subtract(*descriptors)).max()),
        "same_rankings": int(np.equal(*rankings).all(axis=1).sum()),
    }
    record("backends", result)
    assert np.allclose(*losses, atol=1e-4) and np.isclose(*maps, atol=0.1)


if __name__ == "__main__":
    main()
