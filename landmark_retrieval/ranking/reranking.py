"""Re-ordering the head of a ranking, for `evaluate` and `search` alike. docs/reranking.md gives the formulas."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from landmark_retrieval.config import Rerank
from landmark_retrieval.config.checks import require

if TYPE_CHECKING:
    from landmark_retrieval.data.photos.reading import Photo, PhotoLike
    from landmark_retrieval.inference.describer import Describer

_MATCHED, _AGREEMENT_WEIGHT = 20, 5 / 3


def expansion(query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """α-weighted query expansion (Radenović, Tolias and Chum, 2018), with α = 3."""
    weights = (candidates[:3] @ query).clip(min=0) ** 3
    return candidates @ _unit(query + weights @ candidates[:3])


def superglobal(query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """SuperGlobal (Shao et al., 2023): blend each candidate with its nearest, and pool the best into a second query."""
    similarities = candidates @ candidates.T
    nearest, nearness = _nearest(similarities, 9)
    blend = np.zeros_like(similarities)
    np.put_along_axis(blend, nearest, 0.15 * nearness.clip(min=0), axis=1)
    refined = _unit(candidates + blend @ candidates)
    scores = refined @ query
    second = _unit(refined[np.argsort(-scores, kind="stable")[:10]].max(axis=0))
    return (scores + refined @ second) / 2


def neighbours(query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How far a candidate and the query reach the same photos, by diffusion over mutual nearest neighbours.

    A link is weighed against each end's own nearest, so a photo with one true match is not tied to strangers.
    """
    photos = np.vstack([query, candidates])
    similarities = photos @ photos.T
    nearest, nearness = _nearest(similarities, 20)
    shortfall = (nearness[:, :2].mean(axis=1, keepdims=True) - nearness).clip(min=0)
    affinity = np.zeros_like(similarities)
    np.put_along_axis(affinity, nearest, np.exp(-20 * shortfall / (1 - nearness[:, -1:]).clip(min=1e-4)), axis=1)
    identity = np.eye(len(photos), dtype=photos.dtype)
    links = np.sqrt(affinity) * np.sqrt(affinity.T) + identity
    scale = links.sum(axis=1) ** -0.5
    reach = _unit(np.sqrt(np.linalg.inv(identity - 0.9 * scale[:, None] * links * scale).clip(min=0)))
    return (similarities[0, 1:] + 2 * reach[1:] @ reach[0]) / 3


def _nearest(similarities: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` nearest other rows, best first, and their similarities."""
    distances = np.where(np.eye(len(similarities), dtype=bool), np.inf, -similarities)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(count, len(similarities) - 1)]
    return nearest, np.take_along_axis(similarities, nearest, axis=1)


# How each method scores the results from their descriptors.
_METHODS: dict[Rerank, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "expansion": expansion,
    "superglobal": superglobal,
    "neighbours": neighbours,
    "local": neighbours,
}


class Reranker:
    """Re-orders each query's best `depth` results. Where `needs_photos`, it needs a describer and the photos."""

    depth = 400

    def __init__(self, method: Rerank, describer: "Describer | None" = None) -> None:
        require(method in _METHODS, f"rerank must be one of {', '.join(_METHODS)}, not {method!r}.")
        self._score = _METHODS[method]
        self._matcher = None
        if self.needs_photos(method):
            from landmark_retrieval.ranking.local_matching import Matcher

            assert describer is not None
            self._matcher = Matcher(describer)

    @staticmethod
    def needs_photos(method: Rerank) -> bool:
        return method == "local"

    def __call__(
        self,
        query: np.ndarray,
        candidates: np.ndarray,
        query_photo: "PhotoLike | None" = None,
        photos: "Sequence[Photo]" = (),
    ) -> tuple[np.ndarray, np.ndarray]:
        """Given a (D,) query and its (M, D) candidates, best first: their new order, and the scores in that order."""
        scores = self._score(query, candidates)
        if self._matcher is not None:
            assert query_photo is not None
            best = np.argsort(-scores, kind="stable")[:_MATCHED]
            scores[best] += _AGREEMENT_WEIGHT * self._matcher(query_photo, [photos[index] for index in best])
        order = np.argsort(-scores, kind="stable")
        return order, scores[order]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
