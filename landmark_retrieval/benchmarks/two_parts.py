"""A user's benchmark in two parts: the database, and queries apart from it. Each is a CSV file or a folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from landmark_retrieval.benchmarks.locating import posix
from landmark_retrieval.errors import UserError

_PARTS = ("database", "gallery"), ("queries", "query")


def find_parts(folder: Path) -> tuple[Path, Path] | None:
    """The database and the queries, if `folder` has both. A CSV file goes before a folder."""
    entries = {path.name.casefold(): path for path in sorted(folder.glob("*"))}
    database, queries = (
        next((entries[name + ending] for ending in (".csv", "") for name in names if name + ending in entries), None)
        for names in _PARTS
    )
    return (database, queries) if database and queries else None


def require_parts(folder: Path) -> tuple[Path, Path]:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give the one that holds the database and the queries.")
    if parts := find_parts(folder):
        return parts
    below = [path.parent for depth in ("*", "*/*") for path in sorted(folder.glob(f"{depth}/database*"))]
    hints = [f" Did you mean {path}?" for path in reversed(below) if find_parts(path)]
    raise UserError(
        f"{folder} needs database.csv and queries.csv, or the folders database and queries."
        + min(hints, key=lambda hint: not hint.endswith("test?"), default="")
    )


def names_below(part: Path, paths: Sequence[str]) -> list[str]:
    """A part's photos as paths below the benchmark's folder. Those in a CSV file may start from the part's own."""
    folder, own = part.parent.absolute(), part.with_suffix("")
    is_own = part.is_dir() or any((own / path).is_file() and not (folder / path).is_file() for path in paths[:20])
    prefix, real = f"{own.name}/" if is_own else "", folder.resolve()

    def relative(path: str) -> str:
        # A name that starts with ".." leads out of the real folder, and not out of a link to it.
        return posix(os.path.relpath(path, folder if path.startswith(f"{folder.as_posix()}/") else real))

    return [relative(path) if os.path.isabs(path) else prefix + path for path in paths]  # noqa: PTH117


def files_on_disk(root: Path, names: Iterable[str]) -> dict[str, str]:
    """The path of each photo that is there."""
    return {name: path for name in names if os.path.isfile(path := f"{root}{os.sep}{name}")}  # noqa: PTH113
