"""A list of pairs as hloc and COLMAP read it: `query database` on each line, and nothing else."""

from pathlib import Path

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import write_manifest
from landmark_retrieval.outputs import BLANK_SIGNATURE
from landmark_retrieval.ranking.pairs import pairs_between, pairs_within
from landmark_retrieval.ranking.photo_identity import Naming, named_from_one_root, same_files
from landmark_retrieval.store.export_formats import require_names, write_lines
from landmark_retrieval.store.reader import Store


def write_pairs(
    path: Path,
    about: Path,
    database: Store,
    queries: Store | None,
    top: int,
    exact: bool,
    keep_names: bool,
    device: str,
) -> Path | None:
    """Write the list, and return the folder that its names start from. That and the signature go to `about`."""
    asked = queries or database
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
    if queries is None:
        partners = pairs_within(database, same, top, exact, device)
    else:
        partners = pairs_between(queries, database, same, top, exact, device)
    pairs = zip(naming.queries, partners, strict=True)
    write_lines(path, (f"{query} {naming.database[row]}" for query, rows in pairs for row in rows.tolist()))
    if not path.stat().st_size:
        raise UserError(f"The store {database.path} has one photo, so there is nothing to pair.")
    root = None if naming.root is None else str(naming.root)
    write_manifest(about, "pair list", 1, {"signature": BLANK_SIGNATURE.decode(), "root": root, "top": top})
    return naming.root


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
