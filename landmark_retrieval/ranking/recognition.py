"""Naming a photo's landmark from the labels of its nearest photos. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from landmark_retrieval.ranking.confidence import Background, Descriptors
from landmark_retrieval.ranking.exact_search import top_k

VOTERS = 10
_BLOCK = 4096


class Recognition(NamedTuple):
    """The likeliest label, the chance that it is right, and the row of its best photo.

    Where no photo near the query has a label, these are None, 0 and the nearest row.
    """

    label: str | None
    confidence: float
    row: int


def recognise_descriptors(
    queries: np.ndarray,
    database: Descriptors,
    labels: Sequence[str | None],
    nearest: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]] | None = None,
) -> list[Recognition]:
    """The best guess for each of (Q, D) queries. `labels` has one for each row, and `nearest` is exact by default."""
    blocks = (database[start : start + _BLOCK] for start in range(0, len(database), _BLOCK))
    found = nearest(queries, VOTERS) if nearest else top_k(queries, blocks, VOTERS)
    background = Background(database)
    return [
        vote(rows, background.confidence(query, rows, cosines), labels)
        for query, cosines, rows in zip(queries, *found, strict=True)
    ]


def vote(rows: np.ndarray, confidences: np.ndarray, labels: Sequence[str | None]) -> Recognition:
    """The label that a query's results speak for. They are `rows` of the database, best first."""
    guesses = (Recognition(labels[row], float(each), int(row)) for row, each in zip(rows, confidences, strict=True))
    nothing = Recognition(None, 0.0, int(rows[0]))
    return max((guess for guess in guesses if guess.label), key=lambda guess: guess.confidence, default=nothing)
