"""What the store's scripts share: many small photos, a tiny model, and `extract` as a child process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from landmark_retrieval import init, recipe


def write_photos(root: Path, count: int, seed: int = 0) -> None:
    """`count` different 32 × 32 JPEGs, a thousand to a folder. One seed always gives the same first ones."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        folder = root / f"{number // 1000:03}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(folder / f"{number:016}.jpg")


def write_model(photos: Path, out: Path, clusters: int) -> Path:
    """A random test_resnet at 32 px. It gives 96 values for each cluster."""
    changes = {"model.backbone": "test_resnet", "model.pools": [1], "model.clusters": clusters}
    changes |= {"init.weights": "random", "image.sizes": [32], "whitening.dim": 0}
    return init(photos, out=out, config=recipe("paper", changes)).model


def start_extract(photos: Path, store: Path, model: Path | None) -> subprocess.Popen:
    command = [sys.executable, "-m", "landmark_retrieval", "extract", photos, "--out", store, "--json"]
    command += ["--model", model] if model else []
    command += ["--precision", "float32"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
