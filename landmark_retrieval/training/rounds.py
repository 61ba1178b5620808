"""Planning a round: from a pool to the photos of each step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from landmark_retrieval import distributed
from landmark_retrieval.config import Config
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.mining import RankMiner
from landmark_retrieval.training.pools import Stream

_USAGE_PHOTOS = 16
_EXAMPLES = 3


@dataclass
class RoundPlan:
    """A round's steps, what the log says of its pool, and a few of its triplets by kind."""

    steps: list[list[int]]
    facts: dict[str, Any]
    examples: dict[str, list[list[int]]] = field(default_factory=dict)


def plan_round(feed: TrainingLoader, pool: np.ndarray, config: Config, number: int) -> RoundPlan:
    """The first process's plan, on every process."""
    plan = _mine(feed, pool, config, number) if config.loss.name == "triplet" else _group(feed, pool, config)
    if plan.steps and type(feed.model.head).cluster_masses is not Head.cluster_masses:
        photos = np.array(list(dict.fromkeys(photo for step in plan.steps for photo in step)))
        plan.facts["cluster_usage"] = _cluster_usage(feed, photos[:_USAGE_PHOTOS])
    return distributed.gather(plan)[0]


def _mine(feed: TrainingLoader, pool: np.ndarray, config: Config, number: int) -> RoundPlan:
    photos, descriptors = feed.describe(pool, "Describing the pool")
    labels = feed.data.labels[photos]
    miner = RankMiner(config.mining, [config.seed, Stream.MINING, number])
    triplets = photos[torch.stack(miner(descriptors, torch.from_numpy(labels)), dim=1).cpu().numpy()]
    kinds = {"hard": triplets[miner.hard], "semi_hard": triplets[~miner.hard]}
    tried = max(1, int((np.unique(labels, return_counts=True)[1] > 1).sum()))
    facts = {"described": len(photos), "unreadable": len(pool) - len(photos), "triplets": len(triplets)}
    shares = {kind: len(rows) / tried for kind, rows in kinds.items()} | {"rejected": 1 - len(triplets) / tried}
    examples = {kind: rows[:_EXAMPLES].tolist() for kind, rows in kinds.items() if len(rows)}
    return RoundPlan(_steps(list(triplets), config.train.batch), facts | shares, examples)


def _group(feed: TrainingLoader, pool: np.ndarray, config: Config) -> RoundPlan:
    """Losses that find their own pairs take the pool as it comes."""
    photos = feed.readable(pool)
    classes = np.split(photos, np.flatnonzero(np.diff(feed.data.labels[photos])) + 1)
    return RoundPlan(_steps(classes, config.train.batch), {"described": 0, "unreadable": len(pool) - len(photos)})


def _steps(groups: list[np.ndarray], batch: int) -> list[list[int]]:
    return [np.concatenate(groups[start : start + batch]).tolist() for start in range(0, len(groups), batch)]


def _cluster_usage(feed: TrainingLoader, photos: np.ndarray) -> float:
    """The perplexity of the mean assignment over K: 1 if all clusters are used alike, 1/K if only one is."""
    mean = feed.describe(photos, "Measuring cluster usage", feed.describer.network.head.cluster_masses)[1].mean(0).cpu()
    return float(torch.special.entr(mean).sum().exp()) / len(mean)
