"""What speaks for a result showing its query's place, from descriptors alone. docs/confidence.md explains each figure.

Models differ in how high they score strangers, and in how far above those they score a match. So every figure is a
ratio of differences of cosines, which is the same on any such scale.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from landmark_retrieval.ranking.unit_length import unit

DEPTH = 40
"""How many of a query's nearest photos are looked at."""

FIGURES = (
    *("lead over the best", "lead over the 2nd", "lead over the 8th", "lead over the 20th", "lead over the 40th"),
    *("lead over another place", "steepest drop", "lead over its own nearest", "lead over its own 8th"),
    *("lead over a shared neighbour", "spread of strangers", "disagreement", "distance", "company"),
    "distance against other matches",
    *("the store's steepest drop", "the store's middling pairs", "a model with a class token"),
)

_SAMPLE = 96
# A photo is a copy of the query within this share of a stranger's distance, and a repeat of another result within
# this share of its own distance from the query.
_COPY, _REPEAT = 0.02, 0.2
# A store grows monotonous over these ranges of its class tokens' lower quartile cosine, and of its middling pairs.
_ALIKE_TOKENS, _MIDDLING = (0.15, 0.23), (0.03, 0.06)
_TINY, _LIMIT = 1e-6, 1.5


class Descriptors(Protocol):
    """(N, D) unit rows that a slice or an array of indices picks from: an array, or a store's `descriptors`."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class Evidence(NamedTuple):
    """For each of R results, whether it is a copy of the query, and its (R, F) `FIGURES`.

    Those come from comparing with so many distinct photos, the `witnesses`, and are None if there are under three.
    `token_cosines` are those of the results' class tokens with the query's, or 1 for a model without.
    `monotony`, from 0 to 1, is how far the store's photos show one kind of scene and shade into each other.
    """

    is_copy: np.ndarray
    witnesses: int
    figures: np.ndarray | None
    token_cosines: np.ndarray
    monotony: float


class Background:
    """A database and an even sample of it, most of which is strange to any one query. Threads may share it.

    The last `token_dim` values of each descriptor are a class token. It finds all scenes of one kind alike, so it has
    no part in the figures.
    """

    def __init__(self, database: Descriptors, token_dim: int = 0) -> None:
        self._database, self._token_dim = database, token_dim
        self._rows = np.linspace(0, len(database) - 1, min(len(database), _SAMPLE)).round().astype(np.int64)
        sample = np.array(database[self._rows])
        self._sample = self._without_token(sample)
        drop, middling = _shape(_cosines(self._sample, self._sample))
        self._store_figures = drop, middling, token_dim > 0
        self._monotony = _monotony(self._tokens(sample), middling) if token_dim else 0.0

    def evidence(self, query: np.ndarray, nearest: np.ndarray, results: np.ndarray) -> Evidence:
        """For a (D,) query whose `DEPTH` or more `nearest` rows come best first, that for the rows `results`."""
        nearest = nearest[:DEPTH]
        query, judged = query[None], self._database[results]
        tokens = _cosines(self._tokens(query), self._tokens(judged))[0]
        query, near, judged = map(self._without_token, (query, self._database[nearest], judged))
        to_near, to_sample, scores = (_cosines(query, each)[0] for each in (near, self._sample, judged))
        copy = 1 - _COPY * (1 - _quantiles(to_sample, 0.25)[0]) - 10 * _TINY
        # Copies and video frames would pass for many witnesses, and push all others out of the nearest.
        order = _falling(to_near, to_near < copy)
        near, to_near = near[order], to_near[order]
        among = _cosines(near, near)
        distinct = ~np.tril(_repeats(among, to_near), -1).any(axis=1)
        further = _falling(to_sample, (self._rows[:, None] != nearest).all(axis=1) & (to_sample < copy))
        if (witnesses := int(distinct.sum()) + len(further)) < 3:
            return Evidence(scores >= copy, witnesses, None, tokens, self._monotony)
        sampled = _cosines(judged, self._sample)
        asked = np.concatenate([to_near[distinct], to_sample[further]])
        theirs = np.hstack([_cosines(judged, near[distinct]), sampled[:, further]])
        figures = (
            _figures(scores, asked, theirs, to_sample, sampled),
            _against_other_matches(scores, among[distinct][:, distinct]),
            np.tile(self._store_figures, (len(results), 1)),
        )
        return Evidence(scores >= copy, witnesses, np.column_stack(figures), tokens, self._monotony)

    def _tokens(self, rows: np.ndarray) -> np.ndarray:
        return unit(rows[:, -self._token_dim :]) if self._token_dim else np.ones((len(rows), 1))

    def _without_token(self, rows: np.ndarray) -> np.ndarray:
        return unit(rows[:, : -self._token_dim]) if self._token_dim else rows


def _monotony(tokens: np.ndarray, middling: float) -> float:
    (low,) = _quantiles(_cosines(tokens, tokens).ravel(), 0.25)
    return float(np.interp(low, _ALIKE_TOKENS, (0, 1)) * np.interp(middling, _MIDDLING, (0, 1)))


def _falling(scores: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The indices of the `allowed` scores, from the highest down."""
    return np.flatnonzero(allowed)[np.argsort(-scores[allowed], kind="stable")]


def _against_other_matches(scores: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The results' distances, against that from one of the near photos to its own nearest, given their cosines."""
    usual = _quantiles(np.sort(among)[:, -2], 0.5)[0] if len(among) > 1 else scores
    return np.log((1 - scores).clip(min=_TINY) / (1 - usual).clip(min=_TINY)).clip(-_LIMIT, _LIMIT)


def _shape(cosines: np.ndarray) -> np.ndarray:
    """From the sample's (S, S) cosines, whether it falls into places, or one shades into the next as streets do."""
    others = np.sort(cosines)[:, : max(1, len(cosines) - 1)]
    low = _quantiles(others, 0.25)[0][:, None]
    levels = (others - low) / (others[:, -1:] - low + _TINY)
    drops = np.diff(levels[:, len(cosines) // 2 :]).max(axis=1, initial=0)
    return np.median([drops, ((levels > 0.3) & (levels < 0.6)).mean(axis=1)], axis=1)


def _figures(
    score: np.ndarray, asked: np.ndarray, theirs: np.ndarray, asked_sample: np.ndarray, their_sample: np.ndarray
) -> np.ndarray:
    """From cosines: the R results' with the query, and the query's and theirs with C others and with the S sampled.

    `asked` is (C,) and falls, and `theirs` is (R, C). `asked_sample` is (S,), and `their_sample` is (R, S).
    """
    (low, high), (their_low, their_high) = _quantiles(asked_sample, 0.25, 0.75), _quantiles(their_sample, 0.25, 0.75)
    height = np.maximum(score - np.minimum(low, (low + their_low) / 2), _TINY)
    other = ~_repeats(theirs, score[:, None])
    own = -np.sort(-np.where(other, theirs, their_low[:, None]), axis=1)
    elsewhere = theirs < (score - height / 2)[:, None]
    disagreement = np.sqrt((other * (asked - theirs) ** 2).sum(axis=1) / other.sum(axis=1).clip(min=1))
    differences = [
        *(score - asked[min(rank, len(asked)) - 1] for rank in (1, 2, 8, 20, DEPTH)),
        score - np.where(elsewhere, asked, np.minimum(score, asked[-1])[:, None]).max(axis=1),
        np.full_like(score, -np.diff(asked[:DEPTH]).min()),
        *(score - own[:, min(rank, len(asked)) - 1] for rank in (1, 8)),
        score - np.where(other, np.minimum(asked, theirs), low).max(axis=1),
    ]
    ratios = [
        (high - low + their_high - their_low) / 2 / height,
        disagreement / height,
        (1 - score) / (1 - low + _TINY),
    ]
    company = (their_sample > (score - height / 5)[:, None]).mean(axis=1)
    return np.column_stack([*(differences / height).clip(-_LIMIT, _LIMIT), *np.log(np.clip(ratios, 0.02, 2)), company])


def _repeats(cosines: np.ndarray, to_query: np.ndarray) -> np.ndarray:
    return 1 - cosines <= _REPEAT * (1 - to_query) + _TINY


def _cosines(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A matrix product would wake BLAS's threads, which then spin on the cores that describe the next query."""
    return np.vecdot(others[:, None], ones).T.astype(np.float64)


def _quantiles(values: np.ndarray, *shares: float) -> list[np.ndarray]:
    """Along the last axis, without interpolation, in a tenth of `np.quantile`'s time."""
    ordered = np.sort(values)
    return [ordered[..., int(share * (values.shape[-1] - 1))] for share in shares]
