"""A user's own classes: a folder for each, or a CSV file of path and label."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from landmark_retrieval.benchmarks.copies import ignoring_copies, noting_copied_queries
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Order, Protocol, Query, Truth
from landmark_retrieval.benchmarks.locating import posix
from landmark_retrieval.benchmarks.metrics import RECALL_AT, average_precision
from landmark_retrieval.benchmarks.two_parts import files_on_disk, find_parts, names_below
from landmark_retrieval.data.labelled import photo_labels, read_labelled, table_labels
from landmark_retrieval.errors import UserError, some


def _read(protocol: Protocol, data: Path, seen: Collection[str]) -> Benchmark:
    if parts := find_parts(data):
        return ignoring_copies(noting_copied_queries(without_idle_queries(read_apart(protocol, *parts), data)))
    return ignoring_copies(_each_against_the_rest(protocol, data))


def _part_labels(part: Path) -> dict[str, str]:
    """The label, or nothing, of each photo in the database or the queries, by its path below the benchmark's folder."""
    if not (labels := photo_labels(part)[1]):
        raise UserError(f"There are no photos in {part}.")
    return dict(zip(names_below(part, list(labels)), labels.values(), strict=True))


def without_idle_queries(benchmark: Benchmark, data: Path) -> Benchmark:
    """A query with no positive has no AP."""
    if not (scored := [query for query in benchmark.queries if query.count("all")]):
        raise UserError(
            f"The benchmark {benchmark.name} has no query with a positive in {data}, so there is nothing to find."
        )
    if not (idle := [query.name for query in benchmark.queries if not query.count("all")]):
        return benchmark
    everything = Order("all the photos and queries", benchmark.database, [query.name for query in benchmark.queries])
    kept = replace(benchmark, queries=scored, tool_order=everything)
    kept = replace(kept, files={name: kept.files[name] for name in sorted(kept.photos() & kept.files.keys())})
    return kept.noting(f"Queries with no positive were left out: {some(idle, 3)}.")


def read_apart(protocol: Protocol, database: Path, queries: Path) -> Benchmark:
    """Each query against the database alone. A database photo without a label is right for none."""
    searched, asked, members = _part_labels(database), _part_labels(queries), defaultdict(list)
    for name, label in searched.items():
        members[label].append(name)
    truths = {label: {"all": Truth(frozenset(members[label] if label else ()))} for label in set(asked.values())}
    listed = [Query(name, name, label, truths[label], left_out=name in searched) for name, label in asked.items()]
    root, order = database.parent.resolve(), f"the rows of {database.name}" if database.is_file() else "sorted names"
    files = files_on_disk(root, searched | asked)
    return Benchmark(protocol, list(searched), listed, order, root=root, files=files, labels=searched)


def _each_against_the_rest(protocol: Protocol, data: Path) -> Benchmark:
    """Every photo is a query against the rest, unless it is alone in its class."""
    labelled = read_labelled(data)
    files: dict[str, str] = {}
    queries = []
    for label, landmark in enumerate(labelled.classes):
        paths = [labelled.path(photo) for photo in labelled.members(label)]
        members = {posix(os.path.relpath(path, labelled.root)): str(path) for path in paths}
        if twice := sorted(members.keys() & files.keys()):
            raise UserError(f"{data} gives {twice[0]!r} two labels, one of them {landmark!r}. Keep one.")
        files |= members
        truth = {"all": Truth(frozenset(members))}
        queries += [Query(name, name, landmark, truth, left_out=True) for name in members if len(members) > 1]
    if not queries:
        raise UserError(f"No class in {data} has two photos, so there is nothing to find.")
    # Training passes over photos that a CSV file lists and the disk lacks. Here they make the rest a subset.
    sizes = Counter(table_labels(data).values()).values() if data.is_file() else None
    before = (sum(size for size in sizes if size > 1), sum(sizes)) if sizes else None
    order = "classes, then names"
    return Benchmark(protocol, list(files), queries, order, before=before, root=labelled.root, files=files)


PROTOCOL = Protocol(
    name="folder",
    title="folder",
    reader=_read,
    ap=average_precision,
    extras=RECALL_AT,
)
