"""Every random choice of a run follows from its seed and its round or step, so no random state is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """Keeps the seed's uses apart."""

    SPLIT, POOL, MINING, AUGMENTATION, LOSS, CLOSE_UPS = range(6)


def derived_seed(*path: int) -> int:
    return int(np.random.SeedSequence(path).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators that a loss or miner may draw from, and restore the caller's afterwards."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=gpus):
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
