"""Which photos validate, and which each round draws. Every choice follows from the seed and the round."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from landmark_retrieval.benchmarks.metrics import average_precision, places
from landmark_retrieval.config import Config
from landmark_retrieval.data.labelled import LabelledSet
from landmark_retrieval.errors import UserError
from landmark_retrieval.training.seeds import Stream
from landmark_retrieval.training.training_data import Photos


class Pools(ABC):
    """The data, split into what trains and what is held out. All that differs between classes and positions is here.

    Attributes:
        validation: The held-out photos that are scored; none where the data is too small to spare any.
        training_photos: The photos that pools draw from.
        measure: The key of the validation score in the log.
        classes: How many labels there are; None where they hold for one round only.
        may_face_away: Whether two photos with one label may show nothing in common.
    """

    data: Photos
    validation: np.ndarray
    training_photos: np.ndarray
    measure: str
    classes: int | None = None
    may_face_away = False

    @property
    def given(self) -> int:
        """How many of the photos in `data`, from the first on, are the user's."""
        return len(self.data)

    def prepare(self) -> None:  # noqa: B027
        """Make the photos that the data does not bring, if any."""

    @abstractmethod
    def draw(self, round_number: int) -> np.ndarray:
        """A round's photos, label by label, the labels in random order."""

    @abstractmethod
    def labels(self, photos: np.ndarray | list[int], round_number: int) -> np.ndarray:
        """The labels of some of a round's photos."""

    @abstractmethod
    def scores(self, photos: np.ndarray, similarities: np.ndarray) -> list[float]:
        """A score from 0 to 1 for each independent part of the validation set, of which `photos` could be read."""

    @abstractmethod
    def caption(self, photo: int, anchor: int) -> str:
        """What to write under a photo of a triplet."""

    @abstractmethod
    def require_pairs(self) -> None:
        """Refuse data in which no two photos belong together."""

    @abstractmethod
    def summary(self) -> str:
        """What trains and what validates, for the user."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """The same, for the model's history."""


class ClassPools(Pools):
    """Some classes are held out, and a pool is a few photos each of some of the others."""

    data: LabelledSet
    measure = "validation_map"

    def __init__(self, data: LabelledSet, config: Config) -> None:
        self.data, self.config, self.classes = data, config, len(data.classes)
        paired = np.flatnonzero(np.bincount(data.labels) > 1)
        rng = np.random.default_rng([config.seed, Stream.SPLIT])
        count = min(config.validation.classes, len(paired) // 5)
        self._held_out = np.sort(rng.choice(paired, count if count > 1 else 0, replace=False))
        self._training = np.setdiff1d(np.arange(len(data.classes)), self._held_out)
        self.validation = self._photos(self._held_out, config.validation.photos, rng)
        self.training_photos = np.flatnonzero(~np.isin(data.labels, self._held_out))

    def draw(self, round_number: int) -> np.ndarray:
        rng = np.random.default_rng([self.config.seed, Stream.POOL, round_number])
        count = min(self.config.mining.classes, len(self._training))
        return self._photos(rng.choice(self._training, count, replace=False), self.config.mining.photos, rng)

    def labels(self, photos: np.ndarray | list[int], round_number: int) -> np.ndarray:
        return self.data.labels[photos]

    def scores(self, photos: np.ndarray, similarities: np.ndarray) -> list[float]:
        """Each held-out class's mean AP, with every photo as a query against the rest."""
        labels = self.data.labels[photos]
        return [_class_score(similarities, np.flatnonzero(labels == label)) for label in self._held_out]

    def caption(self, photo: int, anchor: int) -> str:
        return self.data.classes[self.data.labels[photo]]

    def require_pairs(self) -> None:
        if len(self.data) == self.classes:
            raise UserError("Every class has one photo. Training needs classes with two photos or more.")

    def summary(self) -> str:
        text = f"The data has {len(self.data):,} photos of {self.classes:,} classes."
        if len(self._held_out):
            return f"{text} {len(self._held_out):,} classes are held out for validation."
        return f"{text} There are too few classes to hold any out." if self.config.validation.classes else text

    def record(self) -> dict[str, Any]:
        return {
            "excluded": list(self.data.excluded),
            "overlap_removed": self.data.overlap_removed,
            "held_out": [self.data.classes[label] for label in self._held_out],
            "classes": [self.data.classes[label] for label in self._training],
        }

    def _photos(self, labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        classes = (self.data.members(label) for label in labels)
        drawn = [rng.choice(members, min(most, len(members)), replace=False) for members in classes]
        return np.concatenate([np.zeros(0, np.int64), *drawn])


def _class_score(similarities: np.ndarray, members: np.ndarray) -> float:
    if len(members) < 2:  # the others could not be read
        return 0.0
    ranks = (np.sort(places(similarities[query], members[members != query])) for query in members)
    return float(np.mean([average_precision(found, len(members) - 1) for found in ranks]))
