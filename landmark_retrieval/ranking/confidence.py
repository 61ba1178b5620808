"""The chance that a result shows the same place as its query, from how far it stands out among strangers."""

import numpy as np

from landmark_retrieval.store.reader import Store

_SAMPLE = 256


class Background:
    """An even sample of a store, most of which is strange to any one query."""

    def __init__(self, store: Store) -> None:
        self._sample, self._count = store.rows(slice(None, None, 1 + len(store) // _SAMPLE)), len(store)

    def confidence(self, query: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """For a (D,) query, the confidence of results with these (K,) cosines."""
        low, typical, high = np.quantile(self._sample @ query, [0.16, 0.5, 0.84])
        standing = (cosines - typical) / max((high - low) / 2, 1e-3)
        by_chance = np.sqrt(2 * np.log(self._count))  # the highest of so many normal values
        return (1 + np.tanh((standing - 2 * by_chance) / 2)) / 2
