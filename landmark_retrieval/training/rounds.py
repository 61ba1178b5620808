"""Planning a round: from a pool to the photos of each step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval import distributed
from landmark_retrieval.config import Config
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.losses import needs_equal_classes
from landmark_retrieval.training.mining import RankMiner, alike_together, facing_together, miner_name
from landmark_retrieval.training.pool_descriptors import describe_pool, readable_photos
from landmark_retrieval.training.pools import Pools
from landmark_retrieval.training.seeds import Stream

_USAGE_PHOTOS = 16
_EXAMPLES = 3


@dataclass
class RoundPlan:
    """A round's steps, what the log says of its pool, and a few of its triplets by kind."""

    steps: list[list[int]]
    facts: dict[str, Any]
    examples: dict[str, list[list[int]]] = field(default_factory=dict)


def plan_round(loader: TrainingLoader, pools: Pools, config: Config, number: int) -> RoundPlan:
    """The first process's plan, on every process."""
    pool, mines = pools.draw(number), miner_name(config) == "rank"
    if mines or pools.may_face_away:
        photos, descriptors = describe_pool(loader, pool, "Describing the pool")
        labels = pools.labels(photos, number)
        if mines:
            plan = _mine(photos, descriptors, labels, config, number)
        else:
            similarities = (descriptors @ descriptors.T).cpu().numpy()
            groups = facing_together(similarities, labels, config.mining.gap)
            groups = alike_together(similarities, groups, config.train.batch)
            plan = _group([photos[group] for group in groups], config)
        plan.facts["described"] = len(photos)
    else:
        photos = readable_photos(loader, pool)
        plan = _group(np.split(photos, np.flatnonzero(np.diff(pools.labels(photos, number))) + 1), config)
    plan.facts["unreadable"] = len(pool) - len(photos)
    if plan.steps and type(loader.model.head).cluster_masses is not Head.cluster_masses:
        photos = np.array(list(dict.fromkeys(photo for step in plan.steps for photo in step)))
        plan.facts["cluster_usage"] = _cluster_usage(loader, photos[:_USAGE_PHOTOS])
    return distributed.gather(plan)[0]


def _mine(photos: np.ndarray, descriptors: Tensor, labels: np.ndarray, config: Config, number: int) -> RoundPlan:
    miner = RankMiner(config.mining, [config.seed, Stream.MINING, number])
    triplets = photos[torch.stack(miner(descriptors, torch.from_numpy(labels)), dim=1).cpu().numpy()]
    kinds = {"hard": triplets[miner.hard], "semi_hard": triplets[~miner.hard]}
    tried = max(1, int((np.unique(labels, return_counts=True)[1] > 1).sum()))
    shares = {kind: len(rows) / tried for kind, rows in kinds.items()} | {"rejected": 1 - len(triplets) / tried}
    examples = {kind: rows[:_EXAMPLES].tolist() for kind, rows in kinds.items() if len(rows)}
    return RoundPlan(_steps(list(triplets), config.train.batch), {"triplets": len(triplets)} | shares, examples)


def _group(classes: list[np.ndarray], config: Config) -> RoundPlan:
    """Without the rank miner, a step takes all the pool's photos of some classes."""
    if needs_equal_classes(config.loss):
        classes = [np.resize(members, config.mining.photos) for members in classes]
    return RoundPlan(_steps(classes, config.train.batch), {"described": 0})


def _steps(groups: list[np.ndarray], batch: int) -> list[list[int]]:
    return [np.concatenate(groups[start : start + batch]).tolist() for start in range(0, len(groups), batch)]


def _cluster_usage(loader: TrainingLoader, photos: np.ndarray) -> float:
    """The perplexity of the mean assignment over K: 1 if all clusters are used alike, 1/K if only one is."""
    masses = loader.describer.network.head.cluster_masses
    mean = describe_pool(loader, photos, "Measuring cluster usage", masses)[1].mean(dim=0).cpu()
    return float(torch.special.entr(mean).sum().exp()) / len(mean)
