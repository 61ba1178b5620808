"""From queries to their matches in a store: describe, search, re-rank, and judge each result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.config import RerankConfig, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto, Photo
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.fingerprint import model_folder_of, read_fingerprint
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.model_folder import load, with_saved_probe
from landmark_retrieval.models.model_sources import ModelSource, as_network, resolve
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.ranking.confidence import Background
from landmark_retrieval.ranking.matches import Found, Match
from landmark_retrieval.ranking.queries import Query
from landmark_retrieval.ranking.reranking import Reranker
from landmark_retrieval.store.reader import Store

Nearest = Callable[[np.ndarray, int, bool], tuple[np.ndarray, np.ndarray]]
"""From (Q, D) queries, k, and whether to be exact, to their scores and rows, as `top_k` gives them."""


class Answer(NamedTuple):
    """A query, its descriptor, and its `matches`, best first, which are these `rows` of the store."""

    query: Query
    descriptor: np.ndarray
    rows: np.ndarray
    matches: list[Match]


def as_found(answers: Sequence[Answer], min_confidence: float = 0.0) -> Found:
    return Found([answer.query.name for answer in answers], [answer.matches for answer in answers], min_confidence)


def check_limits(top: int, min_confidence: float) -> None:
    if top < 1:
        raise UserError(f"--top must be 1 or more, not {top}.")
    if not 0 <= min_confidence <= 1:
        raise UserError(f"--min_confidence must be from 0 to 1, not {min_confidence}.")


def describer_of(store: Store, runtime: Runtime, model: ModelSource | None = None) -> Describer:
    """The store's model. The latest stays loaded, since loading takes longer than a search.

    A `model` must be the store's own, unless it is a bare network or an import path, which supplies only the code.
    """
    digest = read_fingerprint(model_folder_of(store.path))
    if store.manifest.model not in (None, digest):
        raise UserError(f"{store.path} has been given another model since it was opened. Open it again.")
    if model is not None:
        network = as_network(model)
        if network is None or isinstance(model, Model):
            found = resolve(model)
            if isinstance(found, Path):
                given = read_fingerprint(model_folder_of(found))
            else:
                given = with_saved_probe(found, model_folder_of(store.path)).fingerprint()
            if given != digest:
                raise UserError(f"{store.path} was made with another model, and carries it. Leave out --model.")
        if network is not None:
            return Describer(load(store.path, network=network), runtime)
    return _loaded(store.path.resolve(), digest, runtime)


@lru_cache(maxsize=1)
def _loaded(store: Path, digest: str, runtime: Runtime) -> Describer:
    return Describer(load(store), runtime)


@dataclass(frozen=True)
class Searcher:
    """A store as it was when opened, a describer with its model, and the folder where its photos are now.

    Keep one for as long as its store: it remembers what confidence is measured against. Threads may share it.
    `nearest` takes the place of the usual look-up, which opens the store's index each time.
    """

    store: Store
    describer: Describer
    root: Path
    nearest: Nearest | None = None

    def photo(self, row: int) -> Photo:
        return Photo(self.root / self.store.names[row], as_stored=self.store.as_stored)

    def stored(self, row: int) -> Query:
        """One of the store's own photos as a query, which needs no describing."""
        return Query(self.store.names[row], self.photo(row), self.store.rows(row))

    def describe(self, queries: Sequence[Query]) -> Iterator[Query | BadPhoto]:
        """Each query with its descriptor, or the reason why it has none. Those that lack one share batches."""
        photos = [query.photo for query in queries if query.descriptor is None and query.photo is not None]
        outputs = iter(list(self.describer.stream(photos)) if photos else [])
        for query in queries:
            if query.descriptor is not None:
                yield query
            else:
                output = next(outputs)
                yield output if isinstance(output, BadPhoto) else query._replace(descriptor=output.value.numpy())

    def answer(
        self,
        queries: Sequence[Query],
        top: int = 10,
        rerank: RerankConfig | None = None,
        exact: bool = False,
        min_confidence: float = 0.0,
    ) -> list[Answer]:
        """Those of each query's `top` results that reach `min_confidence`. Queries are described if need be."""
        check_limits(top, min_confidence)
        queries = list(self._readable(queries))
        if not queries:
            raise UserError("There are no readable photos among the queries.")
        if rerank and Reranker.needs_photos(rerank) and any(query.photo is None for query in queries):
            raise UserError(f"--rerank {rerank.name} looks at the query's photo, so a descriptor will not do.")
        reranker = Reranker(rerank, self.describer) if rerank else None
        depth = max(top, reranker.depth) if reranker else top
        descriptors = np.array([query.descriptor for query in queries])
        found, answers = (self.nearest or self._look_up)(descriptors, depth, exact), []
        for query, descriptor, cosines, rows in zip(queries, descriptors, *found, strict=True):
            matches = self._matches(descriptor, rows, cosines)
            answer = Answer(query, descriptor, rows, matches)
            answers.append(_cut(self._reranked(reranker, answer) if reranker else answer, top, min_confidence))
        return answers

    @cached_property
    def _background(self) -> Background:
        return Background(self.store.descriptors)

    def _look_up(self, queries: np.ndarray, k: int, exact: bool) -> tuple[np.ndarray, np.ndarray]:
        return searcher(self.store, exact, self.describer.runtime.device, len(queries))(queries, k)

    def _readable(self, queries: Sequence[Query]) -> Iterator[Query]:
        for query, described in zip(queries, self.describe(queries), strict=True):
            if not isinstance(described, BadPhoto):
                yield described
            elif query.found:
                progress.say(f"Skipped {query.name!r}: {described.reason}.")
            else:
                raise described

    def _matches(self, descriptor: np.ndarray, rows: np.ndarray, cosines: np.ndarray) -> list[Match]:
        confidences = self._background.confidence(descriptor, rows, cosines)
        names = (self.store.names[row] for row in rows)
        return [Match(*result) for result in zip(names, cosines.tolist(), confidences.tolist(), strict=True)]

    def _reranked(self, reranker: Reranker, answer: Answer) -> Answer:
        head = answer.rows[: reranker.depth]
        photos = [self.photo(row) for row in head]
        order, scores, _ = reranker(answer.descriptor, self.store.rows(head), answer.query.photo, photos)
        # The method's scores are on a scale of its own, so the cosines behind them are lowered to carry on from it.
        cosines = np.array([match.score for match in answer.matches[len(head) :]])
        scores = np.concatenate([scores, np.minimum(cosines, scores[-1] - (cosines[:1] - cosines))])
        order = np.concatenate([order, np.arange(len(head), len(answer.rows))])
        plain = (answer.matches[at] for at in order)
        matches = [Match(m.name, score, m.confidence, m.score) for m, score in zip(plain, scores.tolist(), strict=True)]
        return answer._replace(rows=answer.rows[order], matches=matches)


def _cut(answer: Answer, top: int, min_confidence: float) -> Answer:
    kept = [at for at, match in enumerate(answer.matches[:top]) if match.confidence >= min_confidence]
    return answer._replace(rows=answer.rows[kept], matches=[answer.matches[at] for at in kept])
