"""A benchmark from outside: a user's function, from a folder to its database and queries as plain data."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from landmark_retrieval import parts
from landmark_retrieval.benchmarks import labelled_folder
from landmark_retrieval.benchmarks.copies import ignoring_copies
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol, Query, Truth, checked_box
from landmark_retrieval.benchmarks.locating import posix
from landmark_retrieval.benchmarks.two_parts import files_on_disk
from landmark_retrieval.errors import UserError, some


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    photo: str
    positives: list[str]
    junk: list[str] = []
    box: tuple[float, float, float, float] | None = None
    landmark: str | int | None = None
    name: str | None = None


class _Returned(msgspec.Struct, forbid_unknown_fields=True):
    database: list[str]
    queries: list[_Entry]


def protocol(path: str, function: Any, options: Mapping[str, Any]) -> Protocol:
    """The benchmark that `function`, at the import `path`, reads. It is scored as a labelled folder is."""
    if not callable(function):
        raise UserError(f"The benchmark {path} must be a function that takes the folder.")
    name = path.rpartition(":")[2]
    return replace(labelled_folder.PROTOCOL, name=name, title=name, reader=partial(_read, function, options))


def _read(
    function: Callable[..., Any], options: Mapping[str, Any], protocol: Protocol, data: Path, seen: Collection[str]
) -> Benchmark:
    if not data.exists():
        raise UserError(f"There is no folder {data}.")
    data, where = data.absolute(), f"The benchmark {protocol.name}"
    returned = _checked(parts.build(function, "benchmark.options", data, **options), where)
    root = data if data.is_dir() else data.parent

    @cache
    def name(path: str) -> str:
        return posix(os.path.relpath(root / posix(path), root))

    database = list(map(name, returned.database))
    _require_distinct(database, f"{where} has photos twice in its database", "List each once.")
    known = frozenset(database)
    queries = [_query(entry, name, known, where) for entry in returned.queries]
    _require_distinct((query.name for query in queries), f"{where} has queries twice", 'Give each its own "name".')
    files = files_on_disk(root, [*database, *(query.photo for query in queries)])
    benchmark = Benchmark(protocol, database, queries, f"{protocol.name}'s lists", root=root, files=files)
    return ignoring_copies(labelled_folder.without_idle_queries(benchmark, data))


def _checked(returned: Any, where: str) -> _Returned:
    try:
        if isinstance(returned, Mapping) and isinstance(returned.get("database"), set | frozenset):
            returned = {**returned, "database": sorted(returned["database"])}  # a set's order changes between runs
        return msgspec.convert(msgspec.to_builtins(returned, enc_hook=_plain), _Returned)
    except msgspec.ValidationError as error:
        raise UserError(
            f'{where} must return {{"database": [path, …], "queries": [{{"photo": path, "positives": [path, …]}}, …]}}.'
            f' A query may also have "junk", "box", "landmark" and "name". {error}.'
        ) from error


def _plain(value: Any) -> Any:
    """Paths, NumPy's values and generators, as text, numbers and lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise msgspec.ValidationError(f"It gave {value!r:.60}")


def _query(entry: _Entry, name: Callable[[str], str], database: frozenset[str], where: str) -> Query:
    photo = name(entry.photo)
    where = f"{where}: the query {entry.name or photo!r}"
    positives, junk = frozenset(map(name, entry.positives)), frozenset(map(name, entry.junk)) - {photo}
    if unknown := sorted((positives | junk) - database - {photo}):
        raise UserError(f"{where} names photos that are not in the database: {some(map(repr, unknown))}. Add them.")
    if both := sorted(positives & junk):
        raise UserError(f"{where} has photos that are both positives and junk: {some(map(repr, both))}. Choose one.")
    try:
        box = entry.box and checked_box(entry.box)
    except ValueError as error:
        raise UserError(f"{where} has the box {entry.box}. Give x1, y1, x2, y2, with x1 < x2 and y1 < y2.") from error
    left_out = photo in database
    positives = positives | {photo} if left_out else positives - {photo}
    # Queries of one landmark have the same positives, so one of those stands for it.
    landmark = min(positives, default=photo) if entry.landmark is None else str(entry.landmark)
    return Query(entry.name or photo, photo, landmark, {"all": Truth(positives, junk)}, box, left_out)


def _require_distinct(names: Iterable[str], fault: str, remedy: str) -> None:
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{fault}: {some(repeated)}. {remedy}")
