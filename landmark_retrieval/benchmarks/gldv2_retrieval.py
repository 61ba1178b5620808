"""The retrieval task of Google Landmarks v2 (Weyand et al., 2020)."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol, PublishedCounts, Query, Truth
from landmark_retrieval.benchmarks.locating import find
from landmark_retrieval.benchmarks.metrics import ap_at
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.errors import UserError, some

_ID = re.compile("[0-9a-f]{16}")
_SOLUTION = "retrieval_solution_v2.1.csv"


def _read(protocol: Protocol, folder: Path, seen: Collection[str]) -> Benchmark:
    if (solution := next(find(folder, _SOLUTION), None)) is None:
        raise UserError(f"{folder} has no {_SOLUTION}. `download gldv2 --split retrieval` fetches it.")
    queries, tests = _read_queries(solution)
    labelled = set().union(*(query.labelled() for query in queries))
    if (index := next(find(folder, protocol.list_file), None)) is None:
        database = sorted(labelled | set(filter(_ID.fullmatch, seen)) - tests)
        return Benchmark(protocol, database, queries, listed=False)
    ids = {_checked_id(name, f"{index}, line {line}"): None for line, (name,) in read_table(index, ["id"])}
    if unknown := sorted(labelled - ids.keys()):
        raise UserError(f"{solution} names photos that {index} lacks: {some(unknown)}. Download both again.")
    return Benchmark(protocol, list(ids), queries, order=index.name)


def read_solution(path: Path, column: str) -> Iterator[tuple[str, str, list[str], str]]:
    """For each test photo of either task: its file and line, its id, the words in `column`, and its setting."""
    tests = set()
    for line, (name, right, usage) in read_table(path, ["id", column, "usage"], may_be_blank=[column]):
        where, setting = f"{path}, line {line}", usage.lower()
        if setting not in ("public", "private", "ignored"):
            raise UserError(f"{where}: the usage must be Public, Private or Ignored, not {usage!r}.")
        if name in tests:
            raise UserError(f"{where}: the id {name!r} comes twice. Keep one.")
        tests.add(name)
        name = name if setting == "ignored" else _checked_id(name, where)
        yield where, name, [] if right == "None" else right.split(), setting


def _read_queries(path: Path) -> tuple[list[Query], set[str]]:
    """The queries that are scored, and the ids of all the test photos."""
    queries, tests = [], set()
    for where, name, images, setting in read_solution(path, "images"):
        tests.add(name)
        if setting != "ignored" and images:
            positives = frozenset(_checked_id(photo, where) for photo in images)
            # Queries of one landmark have the same positives, so one of those stands for it.
            queries.append(Query(name, name, min(positives), {setting: Truth(positives)}))
    if not queries:
        raise UserError(f"{path} has no Public or Private query. Download it again.")
    return queries, tests


def _checked_id(name: str, where: str) -> str:
    if not _ID.fullmatch(name):
        raise UserError(
            f"{where}: {name[:40]!r} is not an id of 16 hex digits. "
            "Spreadsheets turn some ids into numbers: use the file as it was published."
        )
    return name


PROTOCOL = Protocol(
    name="gldv2",
    title="GLDv2",
    reader=_read,
    whole=PublishedCounts(1129, 761_757),
    list_file="index.csv",
    ap=partial(ap_at, k=100),
    ap_name="mAP@100",
    settings=("public", "private"),
    headline="private",
    folders=("index", "test"),
)
