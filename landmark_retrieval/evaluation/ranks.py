"""From descriptors to each query's ranking, exactly, without sorting the database and in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from landmark_retrieval.benchmarks import metrics
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Query, Ranking
from landmark_retrieval.errors import UserError
from landmark_retrieval.ranking.exact_search import best_indices
from landmark_retrieval.ranking.gpu_choice import choose_gpu

_SCORES_AT_ONCE, _SCORES_ON_GPU = 2**27, 2**28
_VALUES_AT_ONCE, _VALUES_ON_GPU = 2**19, 2**22  # on a CPU, a block stays in cache between its lengths and scores

Reorder = Callable[[Query, np.ndarray, np.ndarray, list[str]], np.ndarray]
"""From a query, its (D,) descriptor, and its shortlist's (M, D) descriptors and names, to their new order."""


@dataclass(frozen=True)
class NamedDescriptors:
    """Named descriptors: the `chosen` rows of an (N, D) array-like, or all of them. `origin` is for messages."""

    origin: object
    rows: Any
    names: Sequence[str | int]
    chosen: np.ndarray | None = None
    prefix: str = ""

    def name(self, index: int) -> str:
        return f"{self.prefix}{self.names[index]}"

    def read(self, which: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some descriptors as float32, and their lengths."""
        block = np.asarray(self.rows[which if self.chosen is None else self.chosen[which]], np.float32)
        lengths = np.sqrt(np.einsum("nd,nd->n", block, block))
        if not (fine := np.isfinite(lengths) & (lengths > 0)).all():
            name = self.name(np.arange(len(self.names))[which][fine.argmin()])
            raise UserError(f"{self.origin}: the descriptor of {name} is zero or not finite.")
        return block, lengths

    def unit(self, which: slice | np.ndarray) -> np.ndarray:
        block, lengths = self.read(which)
        return block / lengths[:, None]


def search(
    benchmark: Benchmark,
    queries: NamedDescriptors,
    parts: Sequence[NamedDescriptors],
    depth: int,
    reorder: Reorder | None = None,
    device: str = "auto",
) -> Iterator[Ranking]:
    """Rank by cosine, ties to the earlier photo. `parts` are the database, then any distractors.

    Each ranking has its best `depth` photos, which are also what `reorder` is given. The cosines are computed
    on `device` if there are enough of them to pay for it.
    """
    require_one_model(queries, parts)
    position = {name: index for index, name in enumerate(benchmark.database)}
    starts = np.cumsum([0, *(len(part.names) for part in parts)])
    for query, (vector, row) in zip(benchmark.queries, _cosines(queries, parts, device), strict=False):
        if is_left_out := query.left_out and query.photo in position:
            row[position[query.photo]] = -np.inf
        labelled = list(query.labelled())
        found = metrics.places(row, np.array([position[name] for name in labelled], np.int64))
        best = best_indices(row, depth)[: len(row) - is_left_out]
        owners = np.searchsorted(starts, best, "right") - 1
        top = [parts[owner].name(index) for owner, index in zip(owners, best - starts[owners], strict=True)]
        if reorder is not None and top:
            shortlist = _gather(parts, owners, best - starts[owners])
            top = [top[index] for index in reorder(query, vector, shortlist, top)]
        places = dict(zip(labelled, found.tolist(), strict=True))
        yield Ranking(places | {name: place for place, name in enumerate(top)}, top)


def require_one_model(queries: NamedDescriptors, parts: Sequence[NamedDescriptors]) -> None:
    for part in parts:
        if part.rows.shape[1] != queries.rows.shape[1]:
            raise UserError(
                f"{part.origin} has descriptors of {part.rows.shape[1]:,} values, and {queries.origin} of "
                f"{queries.rows.shape[1]:,}. They must come from one model."
            )


def _cosines(
    queries: NamedDescriptors, parts: Sequence[NamedDescriptors], device: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each query's unit descriptor, and its cosines with all photos, which hold until the next are asked for."""
    count, photos = len(queries.names), sum(len(part.names) for part in parts)
    step = max(1, min(_SCORES_ON_GPU // max(photos, queries.rows.shape[1]), count))
    if gpu := choose_gpu(device, count, photos * queries.rows.shape[1], at_once=step):
        for first in range(0, count, step):
            vectors = queries.unit(slice(first, first + step))
            yield from zip(vectors, gpu.cosines(vectors, _blocks(parts, _VALUES_ON_GPU), photos), strict=True)
        return
    step = max(1, min(_SCORES_AT_ONCE // photos, count))
    scores = np.empty((step, photos), np.float32)
    for first in range(0, count, step):
        vectors, start = queries.unit(slice(first, first + step)), 0
        for block, lengths in _blocks(parts, _VALUES_AT_ONCE):
            np.divide(vectors @ block.T, lengths, out=scores[: len(vectors), start : start + len(block)])
            start += len(block)
        yield from zip(vectors, scores, strict=False)


def _blocks(parts: Sequence[NamedDescriptors], values: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for part in parts:
        step = max(256, values // part.rows.shape[1])
        yield from (part.read(slice(start, start + step)) for start in range(0, len(part.names), step))


def _gather(parts: Sequence[NamedDescriptors], owners: np.ndarray, indices: np.ndarray) -> np.ndarray:
    rows = np.empty((len(indices), parts[0].rows.shape[1]), np.float32)
    for owner in np.unique(owners):
        rows[owners == owner] = parts[owner].unit(indices[owners == owner])
    return rows
