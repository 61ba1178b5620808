"""`search`: a store's nearest photos to a query."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.table import Column, Table
from rich.text import Text

from landmark_retrieval.config import Config, Runtime
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, path_of

if TYPE_CHECKING:
    from landmark_retrieval.store.reader import Store


class Match(NamedTuple):
    """A photo's name in the store, and its score: the cosine of the two descriptors, unless re-ranked."""

    name: str
    score: float


@dataclass(frozen=True)
class Found:
    """For each of `queries`, its matches, best first."""

    queries: list[str]
    results: list[list[Match]]

    def as_json(self) -> dict[str, Any]:
        return {"queries": self.queries, "results": [[match._asdict() for match in each] for each in self.results]}

    def __rich__(self) -> Table:
        columns = Column("Query", overflow="fold"), Column("Rank", justify="right"), Column("Score", justify="right")
        table = Table(*columns, Column("Photo", overflow="fold"), box=None, pad_edge=False)
        for query, matches in zip(self.queries, self.results, strict=True):
            for rank, (name, score) in enumerate(matches, 1):
                table.add_row(_printable(query if rank == 1 else ""), str(rank), f"{score:.4f}", _printable(name))
        return table


def search(
    store: StoreSource,
    photos: PathLike | Sequence[Any],
    *,
    top: int = 10,
    box: tuple[float, float, float, float] | None = None,
    rerank: str | None = None,
    rerank_options: Mapping[str, Any] | None = None,
    config: Config | PathLike | None = None,
    exact: bool = False,
    report: PathLike | None = None,
    root: PathLike | None = None,
    model: ModelSource | None = None,
    runtime: Runtime = Runtime(),
) -> Found:
    """Find the photos in a store that are most like each query.

    Args:
        store: A store made by extract.
        photos: The queries: photos, folders, or .txt files with one path a line. A query that is itself in the
            store finds itself first.
        top: How many results to give for each query.
        box: Look only at this part of the one query: x1 y1 x2 y2, in pixels of the photo as a viewer shows it.
        rerank: Re-order the best results: neighbours, local, expansion, superglobal, none, or an import path such as
            rerankers.py:my_method.
        rerank_options: The re-ranker's options, as {name: value, …}.
        config: A recipe, whose rerank section is the default for --rerank and --rerank_options.
        exact: Compare with every descriptor, even if the store has an index.
        report: Also write this HTML contact sheet, which shows why the best results match.
        root: Where the store's photos are now, if they have moved. Only --report and --rerank local read them.
        model: For a store that was made with your own network: that network, as my_nets.py:name. The store has its
            weights, but not its code.
    """
    from landmark_retrieval.ranking.reranking import Reranker, choose_rerank
    from landmark_retrieval.store.reader import Store, open_store

    if top < 1:
        raise UserError(f"--top must be 1 or more, not {top}.")
    if box is not None and (len(box) != 4 or not all(map(math.isfinite, box))):
        raise UserError("--box takes four numbers: x1 y1 x2 y2.")
    opened = store if isinstance(store, Store) else open_store(path_of(store))
    reranking = choose_rerank(rerank, rerank_options, config)

    from landmark_retrieval.models.backbones.foreign import require_feature_map
    from landmark_retrieval.ranking.queries import Searcher, describer_of, list_queries

    queries = list_queries(photos, box, opened.as_stored)
    if report is not None:
        from landmark_retrieval.report import page, search_page

        page.check_page_path(Path(report), "matches.html")
    needs_photos = report is not None or (reranking is not None and Reranker.needs_photos(reranking))
    searcher = Searcher(opened, describer_of(opened, runtime, model), _photo_root(opened, root, needs_photos))
    if needs_photos:
        option = f"--rerank {reranking.name}" if reranking and report is None else "--report"
        require_feature_map(searcher.describer.model.config, option)
    answers = searcher.answer(queries, top, reranking, exact)
    if report is not None:
        search_page.write_matches(Path(report), searcher, answers, reranking.name if reranking else None)
    results = [
        [Match(opened.names[row], float(score)) for row, score in zip(answer.rows, answer.scores, strict=True)]
        for answer in answers
    ]
    return Found([answer.query.name for answer in answers], results)


def _photo_root(store: "Store", given: PathLike | None, needed: bool) -> Path:
    root = Path(given or store.root)
    if needed and not any((root / name).exists() for name in store.names[:: 1 + len(store) // 100]):
        raise UserError(f"The store's photos, such as {store.names[0]}, are not in {root}. Say where with --root.")
    return root


def _printable(name: str) -> Text:
    """A name with its control characters, which a terminal would obey, spelt out."""
    return Text("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name))
