"""Models that are made from London's training photos, once, in a work folder, and their scores on London-686."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from eval.harness import DATA
from landmark_retrieval import Model, Runtime, evaluate
from landmark_retrieval.commands.evaluate import Evaluation
from landmark_retrieval.config import Config
from landmark_retrieval.data.positions import read_positions
from landmark_retrieval.training.initialisation import calibrate, new_model, sample_photos
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.pool_descriptors import describe_pool, frozen_outputs
from landmark_retrieval.training.signals import Signals

TRAIN, TEST = DATA / "london" / "train.csv", DATA / "london" / "test"
PARTS = {"descriptors": TEST / "database.csv", "query_descriptors": TEST / "queries.csv"}


def sharing_cache(config: Config, work: Path) -> Config:
    return replace(config, train=replace(config.train, cache=str(work / "frozen")))


@contextmanager
def timed(work: Path, name: str) -> Iterator[dict[str, float]]:
    """Yield the CPU and wall seconds of the first time that this was done. Later times find the work finished."""
    file, seconds = work / f"{name}.seconds.json", {}
    cpu, wall = time.process_time(), time.perf_counter()
    yield seconds
    if not file.exists():
        file.write_text(json.dumps({"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}))
    seconds |= json.loads(file.read_text())


def from_cache(model: Model, config: Config, table: Path) -> torch.Tensor:
    """Descriptors before whitening, of square photos as training sees them. All models share the frozen stages."""
    data = read_positions(table)
    loader = TrainingLoader(model, data, config, Runtime(), Path(), Signals())
    return describe_pool(loader, np.arange(len(data)), "Describing")[1]


def score_descriptors(described: dict[str, torch.Tensor]) -> Evaluation:
    """London-686, from the descriptors of each of `PARTS`, in the order of the photos' names."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {option: Path(folder, f"{option}.npy") for option in PARTS}
        for option, path in paths.items():
            data = read_positions(PARTS[option])
            names = (data.path(photo).relative_to(data.root).as_posix() for photo in range(len(data)))
            np.save(path, described[option].numpy())
            path.with_suffix(".txt").write_text("\n".join(names))
        return evaluate("places", TEST, **paths)


def fill_cache(work: Path, config: Config) -> dict[str, float]:
    """Run the frozen stages on the training photos. It is timed apart, since only the first run would pay for it."""
    name = f"frozen-{config.model.backbone}-{config.train.frozen}-{config.train.size}"
    with timed(work, name) as seconds:
        data, model = read_positions(TRAIN), new_model(config)
        calibrate(model, sample_photos(len(data), data.path, config))
        loader = TrainingLoader(model, data, config, Runtime(), Path(), Signals())
        for first in range(0, len(data), 64):
            frozen_outputs(loader, loader.cache, range(len(data))[first : first + 64])
    return seconds
