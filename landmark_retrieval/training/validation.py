"""Retrieval among the held-out photos, and which of two validated models to keep."""

from collections.abc import Sequence

import numpy as np

from landmark_retrieval import distributed
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.pool_descriptors import describe_as_deployed
from landmark_retrieval.training.pools import Pools

MEASURES = {"validation_map": "mAP", "validation_recall": "Recall@1"}
_CHANCE = 0.08  # twice the spread that we allow for in the change of one class's or one stretch's score


def validation_scores(loader: TrainingLoader, pools: Pools) -> list[float]:
    """The score of each held-out class, or stretch of street. All processes get the first's."""
    photos, descriptors = describe_as_deployed(loader, pools.validation, "Validating")
    similarities = (descriptors @ descriptors.T).cpu().numpy()
    np.fill_diagonal(similarities, -np.inf)
    return distributed.gather(pools.scores(photos, similarities))[0]


def holds_up(scores: Sequence[float], peak: Sequence[float]) -> bool:
    """Whether a later model's score is within chance of the best so far.

    A small validation set saturates, and its highest score is mostly luck: a tie goes to more training.
    The allowance is fixed, since a few classes cannot estimate their own spread.
    """
    return bool(np.mean(scores) >= np.mean(peak) - _CHANCE / np.sqrt(len(scores)))
