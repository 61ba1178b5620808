"""What a described pool gives to train on: the paper's triplets, or for other losses, batches of places."""

from collections.abc import Sequence

import numpy as np
import torch
from pytorch_metric_learning.distances import DotProductSimilarity
from pytorch_metric_learning.miners import BaseMiner
from torch import Tensor

from landmark_retrieval.config import Config, MiningConfig
from landmark_retrieval.errors import UserError

_SEMI_HARD_CHANCE = {"both": 0.5, "hard": 0.0, "semi-hard": 1.0}


def miner_name(config: Config) -> str:
    """`rank` for the miner below, `none`, or the name of a miner that `losses` runs on each batch."""
    name = config.mining.name or ("rank" if config.loss.name == "triplet" else "none")
    if config.mining.options and name in ("rank", "none"):
        raise UserError(f"mining.options are for a miner named in mining.name, and the miner {name} has none.")
    return name


class RankMiner(BaseMiner):
    """At most one triplet a class, from unit descriptors.

    A class's photos are tried as anchor, in seeded order, until one yields a triplet. The anchor ranks the
    rest of the pool, ties to the lower index, and the negative is the first photo of another class.
    If a positive precedes it and the anchor's coin falls so, the last such positive makes a semi-hard
    triplet. Otherwise the first positive after it makes a hard one, if it is fewer than `gap` ranks behind.

    Attributes:
        hard: For each triplet of the last call, whether it is hard.
    """

    def __init__(self, config: MiningConfig, seed: int | Sequence[int] = 0) -> None:
        super().__init__(distance=DotProductSimilarity(normalize_embeddings=False))
        self.config, self.rng = config, np.random.default_rng(seed)
        self.hard = np.zeros(0, bool)

    def mine(self, embeddings: Tensor, labels: Tensor, ref_emb: Tensor, ref_labels: Tensor) -> tuple[Tensor, ...]:
        """Anchors, positives and negatives, in the order in which the anchors were drawn."""
        if ref_emb is not embeddings:
            raise ValueError("RankMiner mines within one pool: it takes no ref_emb")
        turns = self.rng.permutation(len(labels))
        coins = self.rng.random(len(labels)) < _SEMI_HARD_CHANCE[self.config.kind]
        waiting = _members(labels.cpu().numpy(), turns)
        found = [np.zeros((0, 4), np.int64)]
        # All classes try their first photo at once, those still waiting their second, and so on:
        # most rows of the similarity matrix are never computed.
        for attempt in range(waiting.shape[1] if len(waiting) > 1 else 0):
            waiting = waiting[waiting[:, attempt] >= 0]
            if not len(waiting):
                break
            anchors = waiting[:, attempt]
            triplets, kept = self._choose(self._scores(embeddings, anchors), anchors, waiting, coins[anchors])
            found.append(triplets[kept])
            waiting = waiting[~kept]
        chosen = np.concatenate(found)
        chosen = chosen[np.argsort(turns[chosen[:, 0]])]
        self.hard = chosen[:, 3].astype(bool)
        return tuple(torch.from_numpy(chosen[:, :3]).to(embeddings.device).unbind(1))

    def _scores(self, embeddings: Tensor, anchors: np.ndarray) -> np.ndarray:
        return self.distance(embeddings[anchors], embeddings).cpu().numpy()

    def _choose(
        self, scores: np.ndarray, anchors: np.ndarray, members: np.ndarray, coins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each anchor's (anchor, positive, negative, is hard), and whether it stands. Nothing is sorted."""
        rows = np.arange(len(anchors))[:, None]
        mates = np.sort(np.where(members >= 0, members, anchors[:, None]), axis=1)
        is_positive, mate_scores = mates != anchors[:, None], scores[rows, mates]
        scores[rows, mates] = -np.inf
        negatives = scores.argmax(axis=1, keepdims=True)
        leads = _precedes(mate_scores, mates, scores[rows, negatives], negatives)
        before, after = is_positive & leads, is_positive & ~leads

        last_before = -1 - np.where(before, mate_scores, np.inf)[:, ::-1].argmin(axis=1, keepdims=True)
        first_after = np.where(after, mate_scores, -np.inf).argmax(axis=1, keepdims=True)
        semi_hard = coins & before.any(axis=1)
        column = np.where(semi_hard[:, None], last_before, first_after)
        positives, positive_scores = mates[rows, column], mate_scores[rows, column]

        hard = ~semi_hard & after.any(axis=1) & (self.config.kind != "semi-hard")
        # Only other classes' photos lie between the two, so those that precede the positive count the gap.
        ahead = _precedes(scores[hard], np.arange(scores.shape[1]), positive_scores[hard], positives[hard])
        hard[hard] = np.count_nonzero(ahead, axis=1) < self.config.gap
        return np.column_stack([anchors, positives, negatives, hard]), semi_hard | hard


def facing_together(similarities: np.ndarray, labels: np.ndarray, gap: int) -> list[np.ndarray]:
    """For each place, its largest group of photos that show one scene. A place with no two such photos gives none.

    As for a hard triplet, a photo is taken to face away from the anchor if `gap` photos of other places precede it.
    """
    groups = []
    for label in dict.fromkeys(labels.tolist()):
        own = labels == label
        members, rows = np.flatnonzero(own), similarities[own]
        ahead = (rows[:, None, ~own] > rows[:, own, None]).sum(axis=2)
        seen = (ahead < gap) | np.eye(len(members), dtype=bool)
        groups.append(members[seen[seen.sum(axis=1).argmax()]])
    return [group for group in groups if len(group) > 1]


def alike_together(similarities: np.ndarray, groups: list[np.ndarray], batch: int) -> list[np.ndarray]:
    """The groups, ordered so that each `batch` of them is one group and those that look most like the batch so far."""
    if not groups:
        return []
    photos, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])])
    likeness = np.maximum.reduceat(np.maximum.reduceat(similarities[np.ix_(photos, photos)], starts), starts, axis=1)
    order: list[int] = []
    left = list(range(len(groups)))
    while left:
        step = order[len(order) - len(order) % batch :]
        order.append(left.pop(int(likeness[step][:, left].max(axis=0).argmax()) if step else 0))
    return [groups[index] for index in order]


def _members(labels: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """(classes, largest class) indices: each class's photos by their turn, then -1."""
    order = np.lexsort((turns, labels))
    sizes = np.unique(labels, return_counts=True)[1]
    members = np.full((len(sizes), sizes.max(initial=0)), -1)
    members[np.arange(members.shape[1]) < sizes[:, None]] = order
    return members


def _precedes(score: np.ndarray, index: np.ndarray, other: np.ndarray, other_index: np.ndarray) -> np.ndarray:
    return (score > other) | ((score == other) & (index < other_index))
