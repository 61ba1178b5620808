"""Whether two stores go together, which of their photos are one file, and what they are all called from one folder."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.store.catalogue import checksum
from landmark_retrieval.store.reader import Store

_SAMPLED = 20


class Naming(NamedTuple):
    """The names of the queries and of the database's photos, below `root` if they have one in common."""

    root: Path | None
    queries: list[str]
    database: list[str]


def require_one_model(queries: Store, database: Store) -> None:
    if queries.fingerprint != database.fingerprint:
        raise UserError(
            f"{queries.path} and {database.path} were made with different models. "
            f"Extract the queries to a new store with --model {database.path}."
        )


def named_from_one_root(queries: Store, database: Store) -> Naming:
    """hloc and COLMAP look for both photos of a pair below one folder. Stored names are kept where one has them all."""
    roots = _root_now(queries, near=database.root), _root_now(database, near=queries.root)
    for root, other in (roots[1], queries), (roots[0], database):
        if roots[0] == roots[1] or _holds(root, other):
            return Naming(root, queries.names, database.names)
    common = Path(os.path.commonpath(roots)) if roots[0].anchor == roots[1].anchor else None
    skipped = len(common.parts) if common else 0
    asked, held = ("".join(f"{part}/" for part in root.parts[skipped:]) for root in roots)
    return Naming(common, [asked + name for name in queries.names], [held + name for name in database.names])


def same_files(queries: Store, database: Store, naming: Naming) -> dict[int, set[int]]:
    """For each query that the database also holds, its rows there: by its path, through a link, or before a move.

    A copy is another photo. `naming` is `named_from_one_root(queries, database)`.
    """
    row_of = {name: row for row, name in enumerate(naming.database)}
    same = {query: {row_of[name]} for query, name in enumerate(naming.queries) if name in row_of}
    # A store may have millions of files, so only those whose content occurs under a second name are looked up.
    asked, held = queries.catalogue.records["checksum"], database.catalogue.records["checksum"]
    contents, counts = np.unique(np.concatenate([held, np.delete(asked, list(same))]), return_counts=True)
    repeated = np.intersect1d(contents[counts > 1], asked)
    rows: dict[Hashable, set[int]] = defaultdict(set)
    for row, inode, mark in _identities(database, np.isin(held, repeated)):
        for key in (inode, ("here", mark)) if inode else [("gone", mark)]:
            rows[key].add(row)
    for query, inode, mark in _identities(queries, np.isin(asked, repeated)):
        for key in (inode, ("gone", mark)) if inode else [("here", mark)]:
            if found := rows.get(key):
                # Links share one set, or thousands of them would take memory in the square of their number.
                same[query] = found if (known := same.get(query, set())) <= found else found | known
    return same


def _identities(store: Store, chosen: np.ndarray) -> Iterator[tuple[int, Hashable, Hashable]]:
    """Each chosen row, its file's inode if it is still there, and what a move keeps: content, length and time."""
    for row in np.flatnonzero(chosen).tolist():
        record = store.catalogue.records[row]
        yield row, _inode(store.root / store.names[row]), (record["checksum"], *record["stamp"][:2])


def _root_now(store: Store, near: Path) -> Path:
    """The store's root; or, if its photos have left that, a folder above or beside `near` that holds them."""
    if (store.root / store.names[0]).exists():
        return store.root.resolve()
    guesses = near, *near.parents, near.parent / store.root.name
    return next((guess for guess in guesses if _holds(guess, store)), store.root).resolve()


def _holds(root: Path, store: Store) -> bool:
    """Whether the store's own names lead from `root` to its photos, as they may through links or after a move."""
    step, checksums = 1 + len(store) // _SAMPLED, store.catalogue.records["checksum"]
    for row, name in enumerate(store.names):
        there, own = _inode(root / name), _inode(store.root / name)
        if there is None or own not in (None, there):
            return False
        if own is None and row % step == 0 and checksum(str(root / name)) != checksums[row]:
            return False
    return True


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
