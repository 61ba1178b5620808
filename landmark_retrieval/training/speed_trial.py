"""Timing a run's own code on a few of its photos, with a copy of its model."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from landmark_retrieval import distributed
from landmark_retrieval.config import Config, Runtime
from landmark_retrieval.inference.devices import find_device, place
from landmark_retrieval.models.model import Model
from landmark_retrieval.training.forecast import Speeds
from landmark_retrieval.training.initialisation import calibrate
from landmark_retrieval.training.loader import TrainingLoader, can_be_read
from landmark_retrieval.training.mining import miner_name
from landmark_retrieval.training.optimiser_step import OptimiserStep
from landmark_retrieval.training.pool_descriptors import describe_as_deployed, describe_pool
from landmark_retrieval.training.pools import Pools
from landmark_retrieval.training.signals import Signals

_ENOUGH_SECONDS = 0.7


class _AnyLoss(nn.Module):
    """Takes a batch of any size. The loss is a small part of a step's time."""

    def forward(self, descriptors: Tensor, labels: Tensor) -> Tensor:
        return descriptors.sum()


def measure_speeds(model: Model, pools: Pools, config: Config, runtime: Runtime) -> Speeds:
    """Takes a few seconds, and leaves `model` as it was. Every process must call it, and all get the same."""
    on_cpu, pool = find_device(runtime.device).type == "cpu", pools.draw(0)
    batch_size = runtime.batch_size or model.backbone.batch_size
    # A CPU is busy with a photo for each thread, and a GPU with a few batches.
    fewest = sum(distributed.gather(torch.get_num_threads() if on_cpu else 2 * batch_size))
    most = 4 * fewest if on_cpu else fewest
    readable = (photo for photo in pool if can_be_read(pools.data.path(photo)))
    photos = distributed.on_first(lambda: np.array(list(islice(readable, most)) or pool))
    place(model := copy.deepcopy(model), runtime)
    model.head.register_forward_hook(lambda head, features, rows: rows.nan_to_num(0, 0, 0))  # it is not started yet
    calibrate(model, [pools.data.path(photos[0])])
    with TemporaryDirectory() as cache:
        config = replace(config, train=replace(config.train, cache=None))  # this cache is cleared below
        loader = TrainingLoader(model, pools.data, config, runtime, Path(cache), Signals())
        learner = OptimiserStep(model, _AnyLoss(), replace(config.train, accumulate=1), runtime, loader.side)

        def uncached(count: int) -> None:
            if loader.cache:
                loader.cache.clear()
            describe_pool(loader, photos[:count], "Timing")

        def trained(count: int) -> None:
            for inputs, _ in loader.batches([np.resize(known, count).tolist()], 0):
                learner.step(0, inputs, torch.zeros(count), True).item()

        def timed(work: Callable[[int], object], fewest: int, most: int) -> tuple[float, int]:
            """Seconds a photo, and on how many. A first call also loads and compiles, unless it dwarfs that."""
            seconds = _seconds(work, fewest)
            if on_cpu and seconds > 2 * _ENOUGH_SECONDS:
                return seconds / fewest, fewest
            count = int(np.clip(fewest * int(_ENOUGH_SECONDS / seconds), fewest, most))
            return _seconds(work, count) / count, count

        fewest, most = min(fewest, len(photos)), min(most, len(photos))
        slow, count = timed(uncached, fewest, most)
        known, fast, deployed, room = photos[:count], slow, None, 0.0
        if loader.cache:
            fast = min(slow, timed(lambda n: describe_pool(loader, known[:n], "Timing"), count, count)[0])
            room = config.train.cache_gb * 1e9 / loader.cache.entry_bytes()
        if loader.image != model.image:
            deployed = timed(lambda n: describe_as_deployed(loader, photos[:n], "Timing"), fewest, most)[0]
        batch = config.train.batch * (3 if miner_name(config) == "rank" else config.mining.photos)
        one_pass = -(-min(batch, len(pool)) // config.train.accumulate)
        step = timed(trained, min(fewest, one_pass) if on_cpu else one_pass, one_pass)[0]
    return distributed.gather(Speeds(slow, fast, deployed, step, room))[0]


def _seconds(work: Callable[[int], object], count: int) -> float:
    """The slowest process's, so that all take the same decisions."""
    began = time.perf_counter()
    work(count)
    return max(distributed.gather(time.perf_counter() - began))
