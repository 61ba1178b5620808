"""The chance that a result shows the same place as its query, from how far it stands out among strangers."""

from typing import Any, Protocol

import numpy as np

_SAMPLE = 256


class Descriptors(Protocol):
    """(N, D) unit rows that an array of indices picks from: an array, or a store's `descriptors`."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class Background:
    """An even sample of a database, most of which is strange to any one query."""

    def __init__(self, database: Descriptors) -> None:
        self._sample, self._count = database[np.arange(0, len(database), 1 + len(database) // _SAMPLE)], len(database)

    def confidence(self, query: np.ndarray, rows: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """For a (D,) query, the confidence of its nearest `rows`, which have these cosines."""
        low, typical, high = np.quantile(self._sample @ query, [0.16, 0.5, 0.84])
        standing = (cosines - typical) / max((high - low) / 2, 1e-3)
        by_chance = np.sqrt(2 * np.log(self._count))  # the highest of so many normal values
        return (1 + np.tanh((standing - 2 * by_chance) / 2)) / 2
