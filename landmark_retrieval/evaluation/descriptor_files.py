"""Descriptors that were made elsewhere: a store, `.npy`, revisitop's `.mat` or hloc's HDF5."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark
from landmark_retrieval.benchmarks.locating import positions
from landmark_retrieval.benchmarks.protocols import PROTOCOLS, has_all_photos
from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation.ranks import NamedDescriptors
from landmark_retrieval.files import read_lines
from landmark_retrieval.store.reader import Store, open_store


@dataclass(frozen=True)
class DescriptorFile:
    """The content of one file of descriptors.

    Attributes:
        rows: (N, D), perhaps memory-mapped.
        names: None where the rows are in the benchmark's own order.
        queries: Where the file has them apart.
    """

    path: Path
    rows: Any
    names: list[str] | None = None
    queries: "DescriptorFile | None" = None
    store: Store | None = None

    def part(self, names: list[str], rows: Mapping[str, int]) -> NamedDescriptors:
        return NamedDescriptors(self.path, self.rows, names, np.array([rows[name] for name in names]))


def database_rows(given: DescriptorFile, benchmark: Benchmark) -> dict[str, int]:
    """The row of each of the benchmark's photos that `given` has."""
    if given.names is not None:
        return positions(given.names, PROTOCOLS[benchmark.name].key, benchmark.photos(), given.path)
    if not (benchmark.listed or benchmark.before or has_all_photos(benchmark)):
        raise UserError(
            f"{given.path} has no names, so it needs the list of {benchmark.name}: put "
            f"{PROTOCOLS[benchmark.name].list_file} beside the labels, or pass --subset for the photos on disk."
        )
    return _in_order(given, benchmark.database, "photos", benchmark)


def photo_rows(rows: Mapping[str, int], benchmark: Benchmark) -> dict[str, int]:
    """Each query's row, where that is its whole photo's."""
    return {query.name: rows[query.photo] for query in benchmark.queries if query.photo in rows}


def query_rows(given: DescriptorFile, benchmark: Benchmark) -> dict[str, int]:
    """Each query's row in a file of queries, which may know it by its own name or its photo's."""
    names = [query.name for query in benchmark.queries]
    if given.names is None:
        return _in_order(given, names, "queries", benchmark)
    rows = positions(given.names, PROTOCOLS[benchmark.name].key, benchmark.photos().union(names), given.path)
    return photo_rows(rows, benchmark) | {name: rows[name] for name in names if name in rows}


def _in_order(given: DescriptorFile, names: list[str], what: str, benchmark: Benchmark) -> dict[str, int]:
    if len(given.rows) != len(names):
        raise UserError(
            f"{given.path} has {len(given.rows):,} descriptors (of {given.rows.shape[1]:,} values) for the "
            f"{len(names):,} {what} of {benchmark.name}. Without names it needs one for each, in order."
        )
    return {name: row for row, name in enumerate(names)}


def read_descriptor_file(path: Path) -> DescriptorFile:
    """Open descriptors in the format that the path's extension names."""
    if path.is_dir():
        store = open_store(path)
        return DescriptorFile(path, store.descriptors, store.names, store=store)
    if not path.exists():
        raise UserError(f"There are no descriptors at {path}.")
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise UserError(f"{path} must be a store, or a file that ends in {', '.join(_READERS)}.")
    try:
        given = read(path)
    except UserError:
        raise
    except Exception as error:  # three libraries, each with its own exceptions for a damaged file
        raise UserError(f"Cannot read descriptors from {path}: {error}.") from error
    for each in filter(None, (given, given.queries)):
        rows, names = each.rows, each.names
        if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "fiu":
            raise UserError(f"{path} must hold a matrix of numbers, not {rows.dtype} of shape {rows.shape}.")
        if names is not None and len(names) != len(rows):
            raise UserError(f"{path} has {len(rows):,} descriptors, but the list beside it has {len(names):,} names.")
    return given


def _npy(path: Path) -> DescriptorFile:
    return DescriptorFile(path, np.load(path, mmap_mode="r"), _names(path, ".txt"))


def _names(path: Path, ending: str) -> list[str] | None:
    """The list that `export` writes beside a matrix."""
    names = path.with_name(path.name.removesuffix(".npy") + ending)
    return read_lines(names) if names.exists() else None


def _mat(path: Path) -> DescriptorFile:
    from scipy.io import loadmat

    content = loadmat(path, variable_names=["X", "Q"])
    if "X" not in content:
        raise UserError(f"{path} has no matrix X. revisitop's files hold X (D × photos) and Q (D × queries).")
    queries = DescriptorFile(path, content["Q"].T, _names(path, ".queries.txt")) if "Q" in content else None
    return DescriptorFile(path, content["X"].T, _names(path, ".txt"), queries)


def _hloc(path: Path) -> DescriptorFile:
    import h5py

    rows = {}

    def collect(name: str, item: Any) -> None:
        photo, _, dataset = name.rpartition("/")
        if dataset == "global_descriptor":
            rows[photo] = item[()].ravel()

    with h5py.File(path, "r") as file:
        file.visititems(collect)
    if not rows:
        raise UserError(f"{path} has no global_descriptor. hloc's local features cannot be scored.")
    return DescriptorFile(path, np.stack(list(rows.values())), list(rows))


_READERS = {".npy": _npy, ".mat": _mat, ".h5": _hloc, ".hdf5": _hloc}
