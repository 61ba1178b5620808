"""Reading descriptors that were made elsewhere: a store, NumPy's files, MATLAB's or hloc's HDF5."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import read_lines
from landmark_retrieval.outputs import require_undamaged
from landmark_retrieval.store.reader import Store, open_store

# What revisitop and cirtorch call the database's matrix and the queries'. Both have a descriptor in each column.
_VARIABLES = {"X": "Q", "vecs": "qvecs"}
# How the names of those two files differ, for cirtorch's users and in VPR-methods-evaluation.
_NPY_PAIRS = {"vecs": "qvecs", "database_descriptors": "queries_descriptors"}


@dataclass(frozen=True)
class DescriptorFile:
    """The content of one file of descriptors.

    Attributes:
        rows: (N, D), perhaps memory-mapped. Until `oriented`, the file may turn out to be the other way round.
        names: None where only their order tells the photos.
        names_file: Where a list of names would be looked for.
        by_columns: Whether `rows` are the file's columns.
        queries: Where the file has them apart.
    """

    path: Path
    rows: Any
    names: list[str] | None = None
    names_file: Path | None = None
    by_columns: bool = False
    queries: "DescriptorFile | None" = None
    store: Store | None = None

    def oriented(self, counts: Collection[int] = (), dim: int | None = None, by_columns: bool | None = None) -> Self:
        """With a descriptor in each of `rows`, given how many there may be, or how many values each has.

        Where the shape fits both ways, the way that gives unit lengths is taken, or else `by_columns`, if known.
        """
        if self.names_file is None:  # the format leaves no doubt
            return self
        counts = counts if self.names is None else [len(self.names)]
        ways = [self, replace(self, rows=self.rows.T, by_columns=not self.by_columns)]
        fitting = [way for way in ways if (len(way.rows) in counts if counts else way.rows.shape[1] == dim)]
        if len(fitting) > 1:
            fitting = [way for way in fitting if way.rows.shape[1] == dim] or fitting
        if len(fitting) > 1:
            fitting = [way for way in fitting if _are_unit(way.rows)] or fitting
        if len(fitting) > 1 and by_columns is not None:
            fitting = [way for way in fitting if way.by_columns == by_columns]
        if len(fitting) > 1 and not (self.by_columns or self.names or np.array_equal(self.rows, self.rows.T)):
            raise UserError(
                f"{self.path} is {' × '.join(map(str, self.rows.shape))}, so its descriptors could be its rows or its "
                f"columns. Save one in each row, and name their photos in {self.names_file}, one a line."
            )
        if not fitting and self.names is not None:
            raise UserError(
                f"{self.path} has {len(self.rows):,} descriptors, but {self.names_file} has {len(self.names):,} names."
            )
        return fitting[0] if fitting else self


def _are_unit(rows: Any) -> bool:
    return np.allclose(np.linalg.norm(np.asarray(rows[:256], np.float32), axis=1), 1, atol=2e-3)


def read_descriptor_file(path: Path) -> DescriptorFile:
    """Open descriptors in the format that the path's extension names."""
    if path.is_dir():
        store = open_store(path)
        return DescriptorFile(path, store.descriptors, store.names, store=store)
    if not path.exists():
        raise UserError(f"There are no descriptors at {path}.")
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise UserError(f"{path} must be a store, or a file that ends in {', '.join(_READERS)}.")
    if path.suffix.lower() not in (".h5", ".hdf5"):  # hloc adds to its files in place
        require_undamaged(path)
    try:
        return read(path)
    except UserError:
        raise
    except Exception as error:  # three libraries, each with its own exceptions for a damaged file
        raise UserError(f"Cannot read descriptors from {path}: {error}.") from error


def _matrix(path: Path, matrix: np.ndarray, ending: str, by_columns: bool) -> DescriptorFile:
    """A matrix, and the list of names that `export` writes beside one."""
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise UserError(f"{path} must hold a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}.")
    names_file = path.with_name(path.name.removesuffix(".npy") + ending)
    names = read_lines(names_file) if names_file.exists() else None
    return DescriptorFile(path, matrix.T if by_columns else matrix, names, names_file, by_columns)


def _npy(path: Path) -> DescriptorFile:
    file = _matrix(path, np.load(path, mmap_mode="r"), ".txt", by_columns=False)
    for word, other in _NPY_PAIRS.items():
        before, found, after = path.name.rpartition(word)
        if found and (queries := path.with_name(before + other + after)).is_file():
            return replace(file, queries=read_descriptor_file(queries))
    return file


def _npz(path: Path) -> DescriptorFile:
    with np.load(path) as content:
        return _from_variables(path, content)


def _mat(path: Path) -> DescriptorFile:
    import h5py
    from scipy.io import loadmat

    wanted = [*_VARIABLES, *_VARIABLES.values()]
    if not h5py.is_hdf5(path):
        return _from_variables(path, loadmat(path, variable_names=wanted))
    with h5py.File(path, "r") as file:  # MATLAB 7.3, whose matrices HDF5 shows transposed
        return _from_variables(path, {name: file[name][()].T for name in wanted if name in file})


def _from_variables(path: Path, content: Mapping[str, np.ndarray]) -> DescriptorFile:
    for database, queries in _VARIABLES.items():
        apart = _matrix(path, content[queries], ".queries.txt", by_columns=True) if queries in content else None
        if database in content:
            return replace(_matrix(path, content[database], ".txt", by_columns=True), queries=apart)
        if apart:
            return apart
    raise UserError(f"{path} must hold X (D × photos) and Q (D × queries), as revisitop's files do, or vecs and qvecs.")


def _hloc(path: Path) -> DescriptorFile:
    import h5py

    rows = {}

    def collect(name: str, item: Any) -> None:
        photo, _, dataset = name.rpartition("/")
        if dataset == "global_descriptor":
            rows[photo] = item[()].ravel().astype(np.float32)

    with h5py.File(path, "r") as file:
        file.visititems(collect)
    if not rows:
        raise UserError(f"{path} has no global_descriptor. hloc's local features cannot be scored.")
    return DescriptorFile(path, np.stack(list(rows.values())), list(rows))


_READERS = {".npy": _npy, ".npz": _npz, ".mat": _mat, ".h5": _hloc, ".hdf5": _hloc}
