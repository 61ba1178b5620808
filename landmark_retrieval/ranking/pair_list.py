"""A list of pairs as hloc and COLMAP read it: `query database` on each line, and nothing else."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import write_manifest
from landmark_retrieval.outputs import BLANK_SIGNATURE
from landmark_retrieval.ranking.frames import Frames
from landmark_retrieval.ranking.pair_groups import are_hopeful, groups
from landmark_retrieval.ranking.pairs import Pairs, pairs_between, pairs_within
from landmark_retrieval.ranking.photo_identity import Naming, named_from_one_root, same_files
from landmark_retrieval.store.export_formats import require_names, write_lines
from landmark_retrieval.store.reader import Store

_LINES_AT_ONCE = 2**16


class PairOptions(NamedTuple):
    """As `export` describes them."""

    top: int
    sequence: int | None
    keep_all: bool
    scores: bool
    exact: bool
    keep_names: bool
    device: str


class PairSummary(NamedTuple):
    """What a list holds.

    Attributes:
        root: The folder that its names start from.
        pairs: How many it has.
        left_out: How many more were hopeless.
        unmatched: The photos, or the queries, that are in no pair.
        groups: Without queries, the size of each group of photos that pairs join, largest first.
    """

    root: Path | None
    pairs: int
    left_out: int
    unmatched: list[str]
    groups: list[int] | None

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"root": self.root and str(self.root)}


def write_pairs(path: Path, about: Path, database: Store, queries: Store | None, options: PairOptions) -> PairSummary:
    """Write the list. Its summary and the signature go to `about`."""
    naming, same = _checked_names(queries or database, database, options.keep_names)
    frames = Frames(database.names, options.sequence) if options.sequence else None
    if queries is None:
        nearest = pairs_within(database, same, options.top, options.exact, options.device, frames)
    else:
        nearest = pairs_between(queries, database, same, options.top, options.exact, options.device)
    if not len(nearest.rows):
        raise UserError(f"The store {database.path} has one photo, so there is nothing to pair.")
    pairs = nearest if options.keep_all else _hopeful(nearest, len(queries or ()), len(database), frames)
    write_lines(path, _lines(pairs, naming, options.scores))

    paired = np.zeros(len(naming.queries), bool)
    paired[pairs.queries], sizes = True, None
    if queries is None:
        paired[pairs.rows] = True
        counts = np.bincount(groups(pairs.queries, pairs.rows, len(database)))
        sizes = sorted(counts[counts > 1].tolist(), reverse=True)
    unmatched = [naming.queries[query] for query in np.flatnonzero(~paired)]
    summary = PairSummary(naming.root, len(pairs.rows), len(nearest.rows) - len(pairs.rows), unmatched, sizes)
    content = {"signature": BLANK_SIGNATURE.decode(), "top": options.top, **summary.as_json()}
    write_manifest(about, "pair list", 1, content)
    return summary


def _hopeful(pairs: Pairs, queries: int, photos: int, frames: Frames | None) -> Pairs:
    """`queries` counts those of a store of their own, which are numbered before the database's `photos`."""
    kept = are_hopeful(pairs.queries, pairs.rows + queries, pairs.scores, queries + photos)
    return pairs.take(kept | frames.are_neighbours(pairs.queries, pairs.rows) if frames else kept)


def _lines(pairs: Pairs, naming: Naming, with_scores: bool) -> Iterator[str]:
    for start in range(0, len(pairs.rows), _LINES_AT_ONCE):
        for query, row, score in zip(
            *(column[start : start + _LINES_AT_ONCE].tolist() for column in pairs), strict=True
        ):
            line = f"{naming.queries[query]} {naming.database[row]}"
            yield f"{line} {score:.4f}" if with_scores else line


def _checked_names(asked: Store, database: Store, keep_names: bool) -> tuple[Naming, dict[int, set[int]]]:
    """The names to write, and `same_files`."""
    naming = named_from_one_root(asked, database)
    same = same_files(asked, database, naming)
    if keep_names:
        naming = _own_names(asked, database, same)
    elif naming.root is None:
        raise UserError(f"No folder holds both {asked.root} and {database.root}. Move one, or pass --keep_names.")
    remedy = "Rename these, and extract again"
    if (naming.queries, naming.database) != (asked.names, database.names):
        remedy = f"They start from {naming.root}, which holds both stores' photos. Pass --keep_names, or rename these"
    require_names(dict.fromkeys([*naming.database, *naming.queries]), _fits, "with whitespace or a leading #", remedy)
    return naming, same


def _own_names(queries: Store, database: Store, same: dict[int, set[int]]) -> Naming:
    """Each store's names as they are. hloc keeps features by name, so one name must mean one photo."""
    row_of = {name: row for row, name in enumerate(database.names)}
    shared = ((query, name) for query, name in enumerate(queries.names) if name in row_of)
    if clashes := [name for query, name in shared if row_of[name] not in same.get(query, ())]:
        raise UserError(f"The two stores have different photos called {some(clashes)}. Leave out --keep_names.")
    return Naming(None, queries.names, database.names)


def _fits(name: str) -> bool:
    """COLMAP would take a line that starts with # for a comment."""
    return name.split() == [name] and name[0] != "#"
