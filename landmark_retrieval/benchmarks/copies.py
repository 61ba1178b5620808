"""One photo in a benchmark twice: a link to another file, or a copy of it."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Query, Truth
from landmark_retrieval.errors import some


def ignoring_copies(benchmark: Benchmark) -> Benchmark:
    """Make junk of each copy of a query's photo or of its positives that the labels call wrong, and say so.

    No model can rank one of two equal photos first and the other last.
    """
    groups = identical(benchmark.files)
    if not (twins := {name: group for group in groups for name in group}):
        return benchmark
    database, mislabelled = frozenset(benchmark.database), set()

    @cache
    def widened(truth: Truth, own: str | None) -> Truth:
        copies = {twin for name in twins.keys() & {*truth.positives, own} for twin in twins[name]}
        wrong = (copies & database) - truth.positives - truth.ignored - {own}
        mislabelled.update(wrong)
        return Truth(truth.positives, truth.ignored | wrong)

    def mended(query: Query) -> Query:
        own = query.photo if query.photo in twins else None
        return replace(query, truth={setting: widened(truth, own) for setting, truth in query.truth.items()})

    queries = list(map(mended, benchmark.queries))
    if not mislabelled:
        return benchmark
    clashes = [" = ".join(group) for group in groups if mislabelled.intersection(group)]
    return replace(benchmark, queries=queries).noting(
        f"The same photo is under two labels: {some(clashes)}. A copy of a right photo was not counted as wrong, "
        "but one of the labels is a mistake. Keep each photo under one."
    )


def noting_copied_queries(benchmark: Benchmark) -> Benchmark:
    """Say which queries have a copy in the database, which any model finds."""
    database, asked = frozenset(benchmark.database), {query.photo for query in benchmark.queries}
    groups = [group for group in identical(benchmark.files) if database.intersection(group)]
    if not (copied := sorted(asked.intersection(name for group in groups for name in group))):
        return benchmark
    return benchmark.noting(
        f"The database holds an exact copy of {len(copied):,} queries, so the score is too high: {some(copied, 3)}."
    )


def identical(files: Mapping[str, str]) -> list[list[str]]:
    """The groups of names whose files hold the same bytes. Few files are read: most differ in size."""
    groups = [list(files)]
    marks: list[Callable[[Path], Hashable]] = [_size, _tail, _hash]
    for mark in marks:
        split = defaultdict(list)
        for number, group in enumerate(groups):
            for name in group:
                with suppress(OSError):  # describing says what is wrong with it
                    split[number, mark(Path(files[name]))].append(name)
        groups = [group for (_, value), group in split.items() if value and len(group) > 1]
    return groups


def _size(path: Path) -> int:
    return path.stat().st_size


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, _size(path) - 256))
        return file.read()


def _hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
