"""The built-in re-rankers. Each scores a (D,) query's (M, D) candidates. docs/reranking.md gives the formulas."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from landmark_retrieval.ranking.unit_length import unit

Count = Annotated[int, Meta(ge=1)]
Weight = Annotated[float, Meta(ge=0)]

_COPY = 0.99


@dataclass(frozen=True)
class Expansion:
    """α-weighted query expansion (Radenović, Tolias and Chum, 2018)."""

    results: Count = 3
    alpha: Weight = 3

    def __call__(self, query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        best = candidates[: self.results]
        return candidates @ unit(query + (best @ query).clip(min=0) ** self.alpha @ best)


@dataclass(frozen=True)
class SuperGlobal:
    """SuperGlobal (Shao et al., 2023): average each candidate with its nearest, and pool the best into a second query.

    As in its authors' code, neither the averages nor the second query are normalised.
    """

    k: Count = 9
    beta: Weight = 0.15

    def __call__(self, query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        nearest, nearness = _nearest(candidates @ candidates.T, self.k)
        weights = np.eye(len(candidates), dtype=candidates.dtype)
        np.put_along_axis(weights, nearest, self.beta * nearness, axis=1)
        refined = weights @ candidates / weights.sum(axis=1, keepdims=True)
        scores = refined @ query
        second = refined[np.argsort(-scores, kind="stable")[: self.k + 1]].max(axis=0)
        return (scores + refined @ second) / 2


@dataclass(frozen=True)
class Neighbours:
    """How far a candidate and the query reach the same photos, by diffusion over mutual nearest neighbours.

    A link is weighed against each end's own nearest, so a photo with one true match is not tied to strangers.
    """

    k: Count = 20
    sharpness: Weight = 20
    damping: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    share: Annotated[float, Meta(ge=0, le=1)] = 2 / 3

    def __call__(self, query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        photos = np.vstack([query, candidates])
        similarities = photos @ photos.T
        nearest, nearness = _nearest(similarities, self.k)
        shortfall = (nearness[:, :2].mean(axis=1, keepdims=True) - nearness).clip(min=0)
        spread = (1 - nearness[:, -1:]).clip(min=1e-4)
        affinity = np.zeros_like(similarities)
        np.put_along_axis(affinity, nearest, np.exp(-self.sharpness * shortfall / spread), axis=1)
        identity = np.eye(len(photos), dtype=photos.dtype)
        links = np.sqrt(affinity) * np.sqrt(affinity.T) + identity
        scale = links.sum(axis=1) ** -0.5
        reach = unit(np.sqrt(np.linalg.inv(identity - self.damping * scale[:, None] * links * scale).clip(min=0)))
        return (1 - self.share) * similarities[0, 1:] + self.share * reach[1:] @ reach[0]


@dataclass(frozen=True)
class Local(Neighbours):
    """`Neighbours`, joined with the local agreement of the `matched` nearest photos."""

    matched: Count = 40
    weight: Weight = 2

    def joined(self, scores: np.ndarray, cosines: np.ndarray, agreements: np.ndarray) -> np.ndarray:
        """Shared neighbours find the rest of a landmark, but in a street they favour a run of like frames over the
        one right frame. So the photo with the best evidence of its own comes first, after any copies of the query."""
        own, scores = cosines + self.weight * agreements, scores + self.weight * agreements
        leaders = np.argsort(-own, kind="stable")[: 1 + (cosines > _COPY).sum()]
        if others := np.delete(scores, leaders).tolist():
            scores[leaders] = own[leaders] + max(0, max(others) - np.delete(own, leaders).max())
        return scores


METHODS = {"neighbours": Neighbours, "local": Local, "expansion": Expansion, "superglobal": SuperGlobal}


def _nearest(similarities: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` nearest other rows, best first, and their similarities."""
    distances = np.where(np.eye(len(similarities), dtype=bool), np.inf, -similarities)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(count, len(similarities) - 1)]
    return nearest, np.take_along_axis(similarities, nearest, axis=1)
