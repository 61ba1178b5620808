"""A store in the formats that other tools read. Each writer takes the path to fill; `claimed` guards it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_text, write_text, written_aside
from landmark_retrieval.store.catalogue import stamp
from landmark_retrieval.store.reader import Store


@contextmanager
def claimed(path: Path) -> Iterator[Path]:
    """As `written_aside`, but replace only an export of ours that nothing has changed since.

    Some formats have no room for a signature, so a hidden receipt beside the file holds its length and time.
    """
    receipt = path.with_name(f".{path.name}.landmark-retrieval")
    marks = [_mark(path)] if path.exists() else []
    if marks and not (receipt.is_file() and marks[0] in read_text(receipt).splitlines()):
        raise UserError(f"{path} exists, and is not an unchanged export of ours. Choose another --out, or delete it.")
    with written_aside(path) as aside:
        yield aside
        write_text(receipt, "\n".join([*marks, _mark(aside)]))  # both, as a kill may come before the rename


def _mark(path: Path) -> str:
    return json.dumps(stamp(str(path))[:2])


def require_names(names: Iterable[str], fits: Callable[[str], object], fault: str) -> None:
    if bad := [repr(name) for name in names if not fits(name)]:
        raise UserError(f"This format cannot hold names {fault}. Rename these, and extract again: {some(bad, 20)}.")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_names(path: Path, names: list[str]) -> None:
    require_names(names, lambda name: name.splitlines() == [name], "with line breaks")
    write_lines(path, names)


def write_npy(path: Path, store: Store) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": store.descriptors.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(block.data for block in store.blocks())


def write_faiss(path: Path, store: Store) -> None:
    import faiss

    index = faiss.IndexFlatIP(store.manifest.dim)
    for block in store.blocks():
        index.add(block)
    save_faiss(path, index)


def save_faiss(path: Path, index: Any) -> None:
    """Through Python's files: a full disk is then an OSError, and a path need not be UTF-8."""
    import faiss

    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]


def write_hloc(path: Path, store: Store) -> None:
    """hloc takes the parent of every dataset for a photo, so there are no other datasets."""
    import h5py

    require_names(store.names, lambda name: name.encode(errors="ignore").decode() == name, "that are not UTF-8")
    descriptors = (descriptor for block in store.blocks() for descriptor in block)
    with h5py.File(path, "w", libver=("v108", "v108")) as file:
        for name, descriptor, size in zip(store.names, descriptors, store.sizes, strict=True):
            group = file.create_group(name)
            group["global_descriptor"], group["image_size"] = descriptor, size.astype(np.int64)


def write_revisitop(path: Path, database: np.ndarray, queries: np.ndarray) -> None:
    """`X` is (D, photos) and `Q` is (D, queries)."""
    from scipy.io import savemat

    if database.nbytes >= 2**32 - 256:
        raise UserError("A .mat file holds at most 4 GB an array, and these descriptors take more. Export npy.")
    with path.open("wb") as file:
        savemat(file, {"X": database.T, "Q": queries.T})
