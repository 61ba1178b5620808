"""Which photos validate, and which each round draws. Every choice follows from the seed and the round."""

import numpy as np

from landmark_retrieval.config import Config
from landmark_retrieval.data.labelled import LabelledSet
from landmark_retrieval.training.seeds import Stream


class Pools:
    """The classes split into those that train and those that are held out.

    Attributes:
        held_out: The held-out classes' labels; none where the data is too small to spare two.
        validation: The photos of those classes that are scored.
        training: The other classes' labels.
        training_photos: How many photos those have.
    """

    def __init__(self, data: LabelledSet, config: Config) -> None:
        self.data, self.config = data, config
        paired = np.flatnonzero(np.bincount(data.labels) > 1)
        rng = np.random.default_rng([config.seed, Stream.SPLIT])
        count = min(config.validation.classes, len(paired) // 5)
        self.held_out = np.sort(rng.choice(paired, count if count > 1 else 0, replace=False))
        self.validation = self._photos(self.held_out, config.validation.photos, rng)
        self.training = np.setdiff1d(np.arange(len(data.classes)), self.held_out)
        self.training_photos = int(np.bincount(data.labels)[self.training].sum())

    def draw(self, round_number: int) -> np.ndarray:
        """A round's photos, class by class, the classes in random order."""
        rng = np.random.default_rng([self.config.seed, Stream.POOL, round_number])
        count = min(self.config.mining.classes, len(self.training))
        return self._photos(rng.choice(self.training, count, replace=False), self.config.mining.photos, rng)

    def _photos(self, labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        classes = (self.data.members(label) for label in labels)
        drawn = [rng.choice(members, min(most, len(members)), replace=False) for members in classes]
        return np.concatenate([np.zeros(0, np.int64), *drawn])
