"""In place of `hloc.pairs_from_retrieval.main`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from landmark_retrieval.config.checks import require
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike, write_text
from landmark_retrieval.hloc.feature_file import read_descriptors, read_inventory
from landmark_retrieval.hloc.image_lists import ImageList, names_in_list, names_in_reconstruction
from landmark_retrieval.ranking.exact_search import top_k
from landmark_retrieval.ranking.gpu_choice import choose_gpu
from landmark_retrieval.store.export_formats import require_names

_ROWS_AT_ONCE = 4096


def pairs_from_retrieval(
    descriptors: PathLike,
    output: PathLike,
    num_matched: int,
    query_prefix: str | Iterable[str] | None = None,
    query_list: ImageList | None = None,
    db_prefix: str | Iterable[str] | None = None,
    db_list: ImageList | None = None,
    db_model: PathLike | None = None,
    db_descriptors: PathLike | Sequence[PathLike] | None = None,
    *,
    device: str = "auto",
) -> None:
    """Write each query's nearest database photos as hloc's list of pairs. Pairs that score below 0 are left out.

    Args:
        descriptors: hloc's HDF5 file of global descriptors.
        output: The list to write, or to replace.
        num_matched: How many photos each query is paired with. It is never paired with itself.
        query_prefix: The queries are the photos whose names start with this, or with one of these.
        query_list: Or else these: names, or a text file of them. Without either, all are queries.
        db_prefix: The same for the database.
        db_list: The same for the database.
        db_model: The database is the images of this COLMAP model, in place of those two.
        db_descriptors: The database's own file or files. Of two that have one name, the later counts.
        device: Where a large search runs.
    """
    require(num_matched >= 1, f"num_matched must be 1 or more, not {num_matched}.")
    own, given = Path(descriptors), db_descriptors or descriptors
    db_files = [Path(given)] if isinstance(given, PathLike) else [Path(path) for path in given]
    inventories = {path: read_inventory(path) for path in dict.fromkeys([own, *db_files])}
    for path, inventory in inventories.items():
        require(inventory.names, f"{path} has no global descriptors.")
        require(path.resolve() != Path(output).resolve(), f"{output} holds the descriptors. Choose another output.")
    for one, other in combinations(inventories, 2):
        same = inventories[one].goes_with(inventories[other])
        require(same, f"{one} and {other} were made by different models. Extract both with one conf.")
    file_of = {name: path for path in db_files for name in inventories[path].names}
    if db_model:
        db_prefix, db_list = None, names_in_reconstruction(Path(db_model))
    database = _chosen("database", db_prefix, db_list, file_of, db_files)
    queries = _chosen("query", query_prefix, query_list, inventories[own].names, [own])
    require_names([*queries, *database], lambda name: name.split() == [name], "with whitespace")

    dim = inventories[own].dim
    assert dim is not None
    groups = [(path, [name for name in database if file_of[name] == path]) for path in dict.fromkeys(db_files)]
    blocks = [read_descriptors(path, part, dim) for path, names in groups for part in _in_parts(names)]
    database = [name for _, names in groups for name in names]
    gpu = choose_gpu(device, len(queries), len(database) * dim, _ROWS_AT_ONCE)
    lines: list[str] = []
    for part in _in_parts(queries):
        found = (gpu.top_k if gpu else top_k)(read_descriptors(own, part, dim), blocks, num_matched + 1)
        for query, scores, rows in zip(part, *found, strict=True):
            others = [database[row] for row in rows[scores >= 0] if database[row] != query]
            lines += (f"{query} {other}" for other in others[:num_matched])
    write_text(Path(output), "\n".join(lines))


def _chosen(
    kind: str, prefix: str | Iterable[str] | None, listed: ImageList | None, known: Collection[str], files: list[Path]
) -> list[str]:
    if prefix is None and listed is not None:
        names = names_in_list(listed)
        if missing := sorted(set(names).difference(known)):
            raise UserError(f"These {kind} photos have no descriptor in {some(files)}: {some(missing)}. Extract them.")
        require(names, f"The list of {kind} photos is empty.")
        return names
    starts = ("",) if prefix is None else (prefix,) if isinstance(prefix, str) else tuple(prefix)
    names = [name for name in known if name.startswith(starts)]
    require(names, f"No name in {some(files)} starts with the {kind} prefix {prefix!r}.")
    return names


def _in_parts(names: list[str]) -> Iterator[list[str]]:
    return (names[start : start + _ROWS_AT_ONCE] for start in range(0, len(names), _ROWS_AT_ONCE))
