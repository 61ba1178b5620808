"""For recognition, each query's guess: from its descriptor, or from a submission in Kaggle's format."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol
from landmark_retrieval.benchmarks.locating import posix, stem
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.evaluation.gap import Guess
from landmark_retrieval.evaluation.ranks import NamedDescriptors, require_one_model
from landmark_retrieval.evaluation.scorer import Run
from landmark_retrieval.evaluation.searching import Described
from landmark_retrieval.ranking.recognition import recognise_descriptors


class _UnitRows:
    def __init__(self, descriptors: NamedDescriptors) -> None:
        self._descriptors = descriptors

    def __len__(self) -> int:
        return len(self._descriptors.names)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self._descriptors.unit(rows)


def recognised(described: Described) -> Run:
    """As `recognise` guesses, but never answering none: leaving out the least confident guesses cannot raise GAP."""
    benchmark = described.benchmark
    require_one_model(described.queries, [described.database])
    labels = [benchmark.labels[name] or None for name in benchmark.database]
    token_dim = described.cache.describer.model.token_dim if described.cache else 0
    found = recognise_descriptors(described.queries.unit(slice(None)), _UnitRows(described.database), labels, token_dim)
    guesses = {
        query.name: Guess(each.label, each.confidence, benchmark.database[each.row])
        for query, each in zip(benchmark.queries, found, strict=True)
        if each.label
    }
    return Run(benchmark, (), described.choices, guesses=guesses)


def submitted(protocol: Protocol, folder: Path, path: Path, subset: bool) -> Run:
    """The rows are `id,landmarks`: a query, and either a label and a confidence or nothing."""
    assert protocol.read_answers
    benchmark = protocol.read_answers(protocol, folder)
    query_of, answers = _query_finder(benchmark), {}
    for line, cells in read_table(path, ["id", "landmarks"], may_be_blank=["landmarks"]):
        where, (photo, answer) = f"{path}, line {line}", (cell.removeprefix("'") for cell in cells)  # see `as_text`
        if photo in benchmark.passed_over:
            continue
        if (query := query_of(photo, where)) in answers:
            raise UserError(f"{where}: the query {photo!r} comes twice. Keep one.")
        answers[query] = _guess(answer, where) if answer else None
    if not answers:
        raise UserError(f"{path} lists no queries.")
    if subset:
        benchmark = benchmark.keeping(set(benchmark.database), answers)
    elif missing := [query.name for query in benchmark.queries if query.name not in answers]:
        benchmark = benchmark.noting(f"{path} lacks {len(missing):,} queries, taken as unanswered: {some(missing, 3)}.")
    guesses = {query: guess for query, guess in answers.items() if guess}
    if benchmark.labels and (
        unknown := sorted({each.label for each in guesses.values()} - {*benchmark.labels.values()})
    ):
        benchmark = benchmark.noting(f"{path} names labels that the database lacks: {some(unknown, 3)}.")
    return Run(benchmark, (), {"predictions": str(path)}, guesses=guesses)


def _guess(answer: str, where: str) -> Guess:
    with suppress(ValueError):
        label, number = answer.rsplit(maxsplit=1)
        if math.isfinite(confidence := float(number.replace(",", "."))):
            return Guess(normalize("NFC", label), confidence)
    raise UserError(f"{where}: {answer[:60]!r} must be a label and a confidence, like `1234 0.87`, or be empty.")


def _query_finder(benchmark: Benchmark) -> Callable[[str, str], str]:
    """From an id to its query. An id is a photo's name, with any of its folders, and with or without its extension."""
    known = defaultdict(list)
    for query in benchmark.queries:
        for name in query.name, query.name[: query.name.rfind("/") + 1] + stem(query.name):
            for ending in _endings(name):
                known[ending].append(query.name)

    def query_of(photo: str, where: str) -> str:
        if (ending := next((ending for ending in _endings(posix(photo)) if ending in known), None)) is None:
            example = stem(benchmark.queries[0].name)
            raise UserError(f"{where}: {photo!r} is not a query of {benchmark.name}. They have ids like {example}.")
        # `a/1` is `queries/a/1.jpg` rather than `queries/b/a/1.jpg`.
        fitting = [name for name in known[ending] if name.count("/") == ending.count("/") + 1] or known[ending]
        if len(set(fitting)) > 1:
            raise UserError(f"{where}: {photo!r} could be any of {some(fitting, 3)}. Give its path.")
        return fitting[0]

    return query_of


def _endings(path: str) -> Iterator[str]:
    """`a/b/c`, `b/c`, `c`."""
    parts = normalize("NFC", path).split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
