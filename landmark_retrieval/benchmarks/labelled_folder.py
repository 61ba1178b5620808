"""A user's own classes: a folder for each, or a CSV file of path and label."""

import os
from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol, Query, Truth
from landmark_retrieval.benchmarks.locating import posix
from landmark_retrieval.benchmarks.metrics import average_precision, recall_at
from landmark_retrieval.data.labelled import read_labelled, table_labels
from landmark_retrieval.errors import UserError


def _read(protocol: Protocol, data: Path, seen: Collection[str]) -> Benchmark:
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
    extras={f"Recall@{k}": partial(recall_at, k=k) for k in (1, 5, 10)},
)
