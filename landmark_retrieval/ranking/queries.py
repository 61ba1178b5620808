"""From query photos to their matches in a store: describe, search, re-rank."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.config import RerankConfig, Runtime
from landmark_retrieval.data.photos.listing import list_photos, read_list
from landmark_retrieval.data.photos.reading import BadPhoto, Box, Photo, listed
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.fingerprint import model_folder_of, read_fingerprint
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.model_folder import load, with_saved_probe
from landmark_retrieval.models.model_sources import ModelSource, as_network, resolve
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.ranking.reranking import Reranker
from landmark_retrieval.store.reader import Store


class Query(NamedTuple):
    """One that was only `found` in a folder is skipped if it cannot be read; one asked for by name is an error."""

    name: str
    photo: Photo
    found: bool = False


class Answer(NamedTuple):
    """A query, its descriptor, and its matches as rows of the store, best first."""

    query: Query
    descriptor: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


def list_queries(photos: Any, box: Box | None, as_stored: bool) -> list[Query]:
    """The queries in one or several photos, of any kind that `describe` takes, or folders, or lists of paths."""
    queries = []
    for number, given in enumerate(listed(photos)):
        photo = given if isinstance(given, Photo) else Photo(given, as_stored=as_stored)
        if not isinstance(photo.source, str | Path):
            queries.append(Query(f"query {number}", photo))
        elif (folder := Path(as_on_disk(photo.source))).is_dir():
            paths = (folder / name for name in list_photos(folder))
            queries += [Query(str(path), replace(photo, source=path), found=True) for path in paths]
        elif Path(photo.source).suffix.lower() == ".txt":
            lines = read_list(Path(photo.source), Path(photo.source).parent)
            queries += [Query(line, replace(photo, source=line)) for line in lines]
        else:
            queries.append(Query(str(photo.source), photo))
    if box is None:
        return queries
    if len(queries) != 1:
        raise UserError(f"--box belongs to one query, but there are {len(queries):,}.")
    return [Query(queries[0].name, replace(queries[0].photo, box=box))]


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
    """A store, a describer with its model, and the folder where its photos are now."""

    store: Store
    describer: Describer
    root: Path

    def photo(self, row: int) -> Photo:
        return Photo(self.root / self.store.names[row], as_stored=self.store.as_stored)

    def answer(self, queries: list[Query], top: int, rerank: RerankConfig | None, exact: bool) -> list[Answer]:
        described = list(self._describe(queries))
        if not described:
            raise UserError("There are no readable photos among the queries.")
        reranker = Reranker(rerank, self.describer) if rerank else None
        depth = max(top, reranker.depth) if reranker else top
        search = searcher(self.store, exact, self.describer.runtime.device, len(described))
        scores, rows = search(np.stack([descriptor for _, descriptor in described]), depth)
        answers = [Answer(*query, *found) for query, *found in zip(described, rows, scores, strict=True)]
        if reranker:
            answers = [self._reranked(reranker, answer) for answer in answers]
        return [answer._replace(rows=answer.rows[:top], scores=answer.scores[:top]) for answer in answers]

    def _describe(self, queries: list[Query]) -> Iterable[tuple[Query, np.ndarray]]:
        outputs = self.describer.stream([query.photo for query in queries])
        for query, output in zip(queries, outputs, strict=True):
            if not isinstance(output, BadPhoto):
                yield query, output.value.numpy()
            elif query.found:
                progress.say(f"Skipped {query.name!r}: {output.reason}.")
            else:
                raise output

    def _reranked(self, reranker: Reranker, answer: Answer) -> Answer:
        head, tail = np.split(answer.rows, [reranker.depth])
        photos = [self.photo(row) for row in head]
        order, scores = reranker(answer.descriptor, self.store.rows(head), answer.query.photo, photos)
        # The method's scores are on a scale of its own, so the cosines behind them are lowered to carry on from it.
        cosines = answer.scores[len(head) :].astype(np.float64)
        lowered = np.minimum(cosines, scores[-1] - (cosines[:1] - cosines))
        return answer._replace(rows=np.concatenate([head[order], tail]), scores=np.concatenate([scores, lowered]))
