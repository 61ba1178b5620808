"""Global average precision: all queries' guesses in one ranking, by confidence."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Query
from landmark_retrieval.benchmarks.locating import stem
from landmark_retrieval.benchmarks.metrics import average_precision
from landmark_retrieval.evaluation import statistics
from landmark_retrieval.evaluation.results import QueryScore, Score

_DRAWS = 1000  # each takes a pass over all the queries


class Guess(NamedTuple):
    """The landmark named for a query, and the database photo that suggested it, if that is known."""

    label: str
    confidence: float
    photo: str | None = None


def query_scores(queries: Sequence[Query], setting: str, guesses: Mapping[str, Guess]) -> list[QueryScore]:
    """Each query's place among the guesses and, if its own is right, the precision there. Ties go by id."""
    answered = [query for query in queries if query.name in guesses]
    answered.sort(key=lambda query: (-guesses[query.name].confidence, stem(query.name)))
    found, right = {}, 0
    for rank, query in enumerate(answered, 1):
        right += (is_right := guesses[query.name].label in query.shows)
        found[query.name] = 100 * right / rank * is_right, rank
    return [
        QueryScore(query.name, query.landmark, setting, len(query.shows), *found.get(query.name, (0.0, None)))
        for query in queries
    ]


def summary(scores: Sequence[QueryScore]) -> Score:
    """GAP is the mean over the queries that show a landmark. The others count by lowering their precision."""
    showing = [score for score in scores if score.positives]
    landmarks = len({score.landmark for score in showing})
    interval = statistics.percentiles(resampled(scores), landmarks)
    accuracy = 100 * float(np.mean([score.ap > 0 for score in showing]))
    return Score(
        float(np.mean([score.ap for score in showing])), interval, len(scores), landmarks, {"accuracy": accuracy}
    )


def resampled(scores: Sequence[QueryScore]) -> np.ndarray:
    """GAP on bootstrap draws of the landmarks, and of the queries that show none. Two results get the same draws.

    It is computed anew for each, since one query's precision depends on all the others.
    """
    scores = sorted(scores, key=lambda score: (score.rank is None, score.rank))
    shows, right = np.array([(score.positives > 0, score.ap > 0) for score in scores]).T
    kinds = [
        (kind, *np.unique(np.array([score.landmark for score in scores])[kind], return_inverse=True))
        for kind in (shows, ~shows)
    ]
    rng, copies, gaps = np.random.default_rng(0), np.zeros(len(scores), int), []
    for _ in range(_DRAWS):
        for kind, groups, members in kinds:
            copies[kind] = np.bincount(rng.choice(len(groups), len(groups)), minlength=len(groups))[members]
        ranks = np.flatnonzero(right.repeat(copies))
        gaps.append(100 * average_precision(ranks, copies[shows].sum()))
    return np.array(gaps)
