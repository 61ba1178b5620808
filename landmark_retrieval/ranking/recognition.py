"""Naming a photo's landmark from the labels of its nearest photos. Nothing here imports torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from landmark_retrieval.ranking.confidence import confidence, log_odds, logistic
from landmark_retrieval.ranking.evidence import DEPTH, Background, Descriptors
from landmark_retrieval.ranking.exact_search import top_k

# For `vote_terms`, as `python -m eval.accuracy.confidence_terms` fits them.
_WEIGHTS = 0.63, 0.28, 2.21, -1.0
_VOTERS, _BLOCK = 10, 4096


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
    token_dim: int = 0,
) -> list[Recognition]:
    """The best guess for each of (Q, D) queries. `labels` has one for each row. For `token_dim`, see `Background`."""
    blocks = (database[start : start + _BLOCK] for start in range(0, len(database), _BLOCK))
    found, background = top_k(queries, blocks, DEPTH), Background(database, token_dim)
    return [
        vote(rows, cosines, confidence(background.evidence(query, rows, rows[:_VOTERS])), labels)
        for query, cosines, rows in zip(queries, *found, strict=True)
    ]


def vote(rows: np.ndarray, cosines: np.ndarray, confidences: np.ndarray, labels: Sequence[str | None]) -> Recognition:
    """The label of the best labelled result. The query's `DEPTH` results are `rows`, best first.

    Only the first ten need `confidences`.
    """
    found = [labels[row] for row in rows]
    if (label := next(filter(None, found[:_VOTERS]), None)) is None:
        return Recognition(None, 0.0, int(rows[0]))
    agree = np.array([each == label for each in found])
    # A label's photos are alike, so a look-alike resembles them all, and their number proves nothing more.
    surest = confidences[:_VOTERS][agree[:_VOTERS]].max()
    chance = min(logistic(vote_terms(agree, cosines, confidences) @ _WEIGHTS), surest)
    return Recognition(label, float(chance), int(rows[agree.argmax()]))


def vote_terms(agree: np.ndarray, cosines: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """Their weighted sum is a label's log-odds, given which of the results `agree` on it.

    They are its best photo's log-odds, its photos' summed confidence, and how much further off the next label is.
    """
    own = confidences[:_VOTERS][agree[:_VOTERS]]
    distances = (1 - cosines.astype(np.float64)).clip(min=1e-4)
    margin = distances[~agree].min(initial=distances.max()) / distances[agree].min()
    return np.array([log_odds(own)[0], np.log(own.sum()), np.log(margin), 1])
