"""Local matching for trials that meet the same photos again and again."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from eval.accuracy.confidence_trials import Trial
from landmark_retrieval import Describer, Photo, load
from landmark_retrieval.ranking.local_features import LocalFeatures, local_features
from landmark_retrieval.ranking.local_matching import DETAIL_SCALE, Agreement, best_agreement
from landmark_retrieval.ranking.reranking import Reranker


class RememberedMatching:
    """`--rerank local` with a store's model, which describes each photo and matches each pair only once."""

    def __init__(self, store: Path) -> None:
        self._describer = Describer(load(store))
        self._features, self._agreement = cache(self._features), cache(self._agreement)
        self._reranker = Reranker("local", self._describer)
        self._reranker.matcher = self._matched

    def __call__(self, trial: Trial, query: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The new order of the query's nearest `rows`, and the agreements of the first ones as given."""
        head, asked = trial.database.take(rows[: self._reranker.depth]), trial.queries.take(np.array([query]))
        order, _, agreements = self._reranker(asked.descriptors[0], head.descriptors, asked.paths[0], head.paths)
        return order, np.array([each.score for each in agreements])

    def _matched(self, query: Path, photos: Sequence[Path]) -> list[Agreement]:
        return [self._agreement(query, photo) for photo in photos]

    def _agreement(self, query: Path, photo: Path) -> Agreement:
        return best_agreement(self._features(query, 1), self._features(query, DETAIL_SCALE), self._features(photo, 1))

    def _features(self, photo: Path, scale: float) -> LocalFeatures:
        return next(local_features(self._describer, [Photo(photo)], scale))
