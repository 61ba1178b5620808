"""Mild changes of framing, viewpoint and light. The paper names none, so these are our own choice."""

import os
import threading
from typing import Any

import numpy as np

_OFFLINE = "NO_ALBUMENTATIONS_UPDATE"  # without it, the import asks PyPI for a newer version


class Augmentation:
    """Maps (side, side, 3) uint8 pixels to others, the same for the same seed. Threads may share it."""

    def __init__(self, side: int) -> None:
        was_set = _OFFLINE in os.environ
        os.environ.setdefault(_OFFLINE, "1")
        try:
            import albumentations
        finally:
            if not was_set:
                del os.environ[_OFFLINE]
        self._library, self._side = albumentations, side
        self._local = threading.local()  # a transform holds its random state

    def __call__(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        if not hasattr(self._local, "transforms"):
            self._local.transforms = self._transforms()
        # Not `Compose`: it gives all its transforms one seed, and so the same coins.
        seeds = np.random.SeedSequence(seed).generate_state(len(self._local.transforms))
        for transform, own_seed in zip(self._local.transforms, seeds.tolist(), strict=True):
            transform.set_random_seed(own_seed)
            pixels = transform(image=pixels)["image"]
        return np.ascontiguousarray(pixels)

    def _transforms(self) -> list[Any]:
        """No flips: a mirrored building is another building."""
        library = self._library
        return [
            library.RandomResizedCrop((self._side, self._side), scale=(0.7, 1.0), ratio=(0.85, 1.18)),
            library.Perspective(scale=(0.02, 0.06), p=0.5),
            library.ColorJitter((0.8, 1.2), (0.8, 1.2), (0.8, 1.2), (-0.02, 0.02), p=0.5),
        ]
