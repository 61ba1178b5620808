"""From queries to their matches in a store: describe, search, re-rank, and judge each result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.config import RerankConfig, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto, Photo
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.backbones.foreign import require_feature_map
from landmark_retrieval.models.model_sources import ModelSource
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.ranking.confidence import confidence, with_local_matches
from landmark_retrieval.ranking.evidence import DEPTH, Background
from landmark_retrieval.ranking.matches import Found, Match
from landmark_retrieval.ranking.queries import Query
from landmark_retrieval.ranking.reranking import Reranker
from landmark_retrieval.ranking.store_describer import describer_of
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
        return Photo(self.root / self.store.name(row), as_stored=self.store.as_stored)

    def stored(self, row: int) -> Query:
        """One of the store's own photos as a query, which needs no describing."""
        return Query(self.store.name(row), self.photo(row), self.store.rows(row))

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
        depth = max(top, DEPTH, reranker.depth if reranker else 0)
        descriptors = np.array([query.descriptor for query in queries])
        found, answers = (self.nearest or self._look_up)(descriptors, depth, exact), []
        for query, descriptor, cosines, rows in zip(queries, descriptors, *found, strict=True):
            if reranker:
                best, matches = self._reranked(reranker, query.photo, descriptor, rows, cosines, top)
            else:
                best, matches = rows[:top], self._plain(descriptor, rows, cosines, top)
            kept = [at for at, match in enumerate(matches) if match.confidence >= min_confidence]
            answers.append(Answer(query, descriptor, best[kept], [matches[at] for at in kept]))
        return answers

    @cached_property
    def _background(self) -> Background:
        return Background(self.store.descriptors, self.describer.model.token_dim)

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

    def _plain(self, descriptor: np.ndarray, rows: np.ndarray, cosines: np.ndarray, top: int) -> list[Match]:
        confidences = confidence(self._background.evidence(descriptor, rows, rows[:top])).tolist()
        return list(map(Match, map(self.store.name, rows[:top]), cosines.tolist(), confidences))

    def _reranked(
        self,
        reranker: Reranker,
        photo: Photo | None,
        descriptor: np.ndarray,
        rows: np.ndarray,
        cosines: np.ndarray,
        top: int,
    ) -> tuple[np.ndarray, list[Match]]:
        head = rows[: reranker.depth]
        order, scores, agreements = reranker(descriptor, self.store.rows(head), photo, list(map(self.photo, head)))
        # The method's scores are on a scale of its own, so the cosines behind them are lowered to carry on from it.
        tail = cosines[len(head) :].astype(np.float64)
        scores = np.concatenate([scores, np.minimum(tail, scores[-1] - (tail[:1] - tail))])
        order = np.concatenate([order, np.arange(len(head), len(rows))])[:top]
        local = [agreements[at] if at < len(agreements) else None for at in order]
        confidences = confidence(self._background.evidence(descriptor, rows, rows[order]))
        if agreements:
            confidences = with_local_matches(confidences, order, np.array([each.score for each in agreements]))
        matches = [
            Match(
                self.store.name(rows[at]),
                score,
                chance,
                float(cosines[at]),
                *((len(its.points), its.box) if its else ()),
            )
            for at, score, chance, its in zip(order, scores.tolist(), confidences.tolist(), local, strict=False)
        ]
        return rows[order], matches


def open_searcher(
    store: Store,
    runtime: Runtime,
    model: ModelSource | None,
    root: PathLike | None,
    rerank: RerankConfig | None,
    shows_photos: bool = False,
) -> Searcher:
    """A searcher for one command, once it is clear that the photos and the model will serve."""
    folder, matches_photos = Path(root or store.root), rerank is not None and Reranker.needs_photos(rerank)
    sample = store.names[:: 1 + len(store) // 100]
    if (shows_photos or matches_photos) and not any((folder / name).exists() for name in sample):
        raise UserError(f"The store's photos, such as {sample[0]}, are not in {folder}. Say where with --root.")
    describer = describer_of(store, runtime, model)
    if rerank and matches_photos:
        require_feature_map(describer.model.config, f"--rerank {rerank.name}")
    return Searcher(store, describer, folder)
