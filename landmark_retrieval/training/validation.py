"""Retrieval among the held-out classes, and which of two validated models to keep."""

from collections.abc import Sequence

import numpy as np

from landmark_retrieval import distributed
from landmark_retrieval.benchmarks.metrics import average_precision, places
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.pool_descriptors import describe_as_deployed
from landmark_retrieval.training.pools import Pools

_CHANCE = 0.08  # twice the spread that we allow for in one class's change of AP


def class_scores(loader: TrainingLoader, pools: Pools) -> list[float]:
    """Each held-out class's mean AP, with every photo as a query against the rest. All processes get the first's."""
    photos, descriptors = describe_as_deployed(loader, pools.validation, "Validating")
    labels, similarities = loader.data.labels[photos], (descriptors @ descriptors.T).cpu().numpy()
    np.fill_diagonal(similarities, -np.inf)
    scores = [_class_score(similarities, np.flatnonzero(labels == label)) for label in pools.held_out]
    return distributed.gather(scores)[0]


def _class_score(similarities: np.ndarray, members: np.ndarray) -> float:
    if len(members) < 2:  # the others could not be read
        return 0.0
    ranks = (np.sort(places(similarities[query], members[members != query])) for query in members)
    return float(np.mean([average_precision(found, len(members) - 1) for found in ranks]))


def holds_up(scores: Sequence[float], peak: Sequence[float]) -> bool:
    """Whether a later model's mAP is within chance of the best so far.

    A small validation set saturates, and its highest score is mostly luck: a tie goes to more training.
    The allowance is fixed, since a few classes cannot estimate their own spread.
    """
    return bool(np.mean(scores) >= np.mean(peak) - _CHANCE / np.sqrt(len(scores)))
