"""`recognise`: the landmark in each photo, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rich.table import Column, Table
from rich.text import Text

from landmark_retrieval.config import Config, Runtime
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, path_of
from landmark_retrieval.outputs import require_our_export
from landmark_retrieval.ranking.matches import LIKELY, printable


class Named(NamedTuple):
    """The answer for one query.

    Attributes:
        label: `guess`, or None if its confidence is too low.
        confidence: The chance that `guess` is right.
        guess: The likeliest label, or None if no photo near the query has one.
        photo: The name of the store's photo that speaks most for that guess.
    """

    label: str | None
    confidence: float
    guess: str | None
    photo: str | None


@dataclass(frozen=True)
class Recognised:
    """An answer for each of `queries`."""

    queries: list[str]
    results: list[Named]

    def as_json(self) -> dict[str, Any]:
        return {"queries": self.queries, "results": [answer._asdict() for answer in self.results]}

    def __rich__(self) -> Table:
        query, label, photo = (Column(title, overflow="fold") for title in ("Query", "Landmark", "Best photo"))
        table = Table(query, label, Column("Confidence", justify="right"), photo, box=None, pad_edge=False)
        for name, answer in zip(self.queries, self.results, strict=True):
            if answer.label is None or answer.photo is None:
                table.add_row(printable(name), Text("none", "italic"))
            else:
                table.add_row(*map(printable, (name, answer.label, f"{answer.confidence:.2f}", answer.photo)))
        return table


def recognise(
    store: StoreSource,
    photos: PathLike | Sequence[Any],
    *,
    labels: PathLike | None = None,
    min_confidence: float = LIKELY,
    out: PathLike | None = None,
    box: tuple[float, float, float, float] | None = None,
    rerank: str | None = None,
    rerank_options: Mapping[str, Any] | None = None,
    config: Config | PathLike | None = None,
    exact: bool = False,
    root: PathLike | None = None,
    model: ModelSource | None = None,
    runtime: Runtime = Runtime(),
) -> Recognised:
    """Name the landmark in each photo, from a store of labelled photos, or answer none.

    Args:
        store: A store made by extract. Each photo's top folder is its label, unless you give --labels.
        photos: The queries: photos, folders, .txt files with one path a line, or other stores of the same model.
        labels: A CSV file of the store's labels, with the columns path and label, or id and landmark_id.
        min_confidence: Answer none if the likeliest label has less than this chance. For the best GAP, give 0.
        out: Also write the answers to this CSV file, in Kaggle's submission format.
        box: Look only at this part of the one query: x1 y1 x2 y2, in pixels of the photo as a viewer shows it.
        rerank: Re-order the best results first, as in search. With local, verified matches count as evidence.
        rerank_options: The re-ranker's options, as {name: value, …}.
        config: A recipe, whose rerank section is the default for --rerank and --rerank_options.
        exact: Compare with every descriptor, even if the store has an index.
        root: Where the store's photos are now, if they have moved.
        model: For a store that was made with your own network: that network, as my_nets.py:name.
    """
    import numpy as np

    from landmark_retrieval.ranking.evidence import DEPTH
    from landmark_retrieval.ranking.queries import list_queries
    from landmark_retrieval.ranking.recognition import vote
    from landmark_retrieval.ranking.reranking import choose_rerank
    from landmark_retrieval.ranking.searcher import check_limits, open_searcher
    from landmark_retrieval.ranking.store_labels import store_labels
    from landmark_retrieval.ranking.submission import submission_ids, write_submission
    from landmark_retrieval.store.export_staging import staged
    from landmark_retrieval.store.reader import Store, open_store

    check_limits(DEPTH, min_confidence)
    opened = store if isinstance(store, Store) else open_store(path_of(store))
    reranking, queries = choose_rerank(rerank, rerank_options, config), list_queries(photos, opened, box)
    known = store_labels(opened, None if labels is None else Path(labels), Path(root or opened.root))
    if out is not None:
        out, about = Path(out), Path(f"{out}.json")
        require_our_export([about, out], about)
        ids = submission_ids([query.name for query in queries])
    answers = open_searcher(opened, runtime, model, root, reranking).answer(queries, DEPTH, reranking, exact)
    results = []
    for answer in answers:
        cosines = np.array([match.score if match.cosine is None else match.cosine for match in answer.matches])
        confidences = np.array([match.confidence for match in answer.matches])
        guess, confidence, row = vote(answer.rows, cosines, confidences, known)
        photo = None if guess is None else opened.name(row)
        results.append(Named(guess if confidence >= min_confidence else None, confidence, guess, photo))
    names = [answer.query.name for answer in answers]
    if out is not None:
        # Kaggle wants a row for every id, so a photo that could not be read has one too.
        named = {name: result[:2] for name, result in zip(names, results, strict=True)}
        rows = ((each, *named.get(query.name, (None, 0.0))) for each, query in zip(ids, queries, strict=True))
        with staged(out, about) as folder:
            write_submission(folder / out.name, folder / about.name, rows)
    return Recognised(names, results)
