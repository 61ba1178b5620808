"""`search`: a store's nearest photos to a query."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from landmark_retrieval.config import Config, Runtime
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, path_of
from landmark_retrieval.ranking.matches import Found


def search(
    store: StoreSource,
    photos: PathLike | Sequence[Any],
    *,
    top: int = 10,
    min_confidence: float = 0.0,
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
        photos: The queries: photos, folders, .txt files with one path a line, or other stores of the same model. A
            query that is itself in the store finds itself first.
        top: How many results to give for each query.
        min_confidence: Leave out results that are less likely than this, from 0 to 1, to show the query's place.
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
    from landmark_retrieval.ranking.reranking import choose_rerank
    from landmark_retrieval.store.reader import Store, open_store

    opened = store if isinstance(store, Store) else open_store(path_of(store))
    reranking = choose_rerank(rerank, rerank_options, config)

    from landmark_retrieval.ranking.queries import list_queries
    from landmark_retrieval.ranking.searcher import as_found, check_limits, open_searcher

    check_limits(top, min_confidence)
    queries = list_queries(photos, opened, box)
    if report is not None:
        from landmark_retrieval.report import page, search_page

        page.check_page_path(Path(report), "matches.html")
        if any(query.photo is None for query in queries):
            raise UserError("--report shows the queries' photos, so descriptors will not do.")
    searcher = open_searcher(opened, runtime, model, root, reranking, shows_photos=report is not None)
    answers = searcher.answer(queries, top, reranking, exact, min_confidence)
    if report is not None:
        search_page.write_matches(Path(report), searcher, answers, reranking.name if reranking else None)
    return as_found(answers, min_confidence)
