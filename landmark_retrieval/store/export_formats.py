"""A store in the formats that other tools read. Each writer leaves a blank signature, which `staged` fills in."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.outputs import BLANK_SIGNATURE
from landmark_retrieval.store.reader import Store

_MAT_TEXT = 116  # bytes of free text, with which a .mat file starts


def require_names(
    names: Iterable[str], fits: Callable[[str], object], fault: str, remedy: str = "Rename these, and extract again"
) -> None:
    if bad := [repr(name) for name in names if not fits(name)]:
        raise UserError(f"This format cannot hold names {fault}. {remedy}: {some(bad, 20)}.")


def append_signature(path: Path) -> None:
    """For formats whose header says where the content ends, so that readers never come to what follows."""
    with path.open("ab") as file:
        file.write(BLANK_SIGNATURE)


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
    append_signature(path)


def write_faiss(path: Path, store: Store) -> None:
    import faiss

    index = faiss.IndexFlatIP(store.manifest.dim)
    for block in store.blocks():
        index.add(block)
    save_faiss(path, index)
    append_signature(path)


def save_faiss(path: Path, index: Any) -> None:
    """Through Python's files: a full disk is then an OSError, and a path need not be UTF-8."""
    import faiss

    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]


def write_revisitop(path: Path, database: np.ndarray, queries: np.ndarray) -> None:
    """`X` is (D, photos) and `Q` is (D, queries)."""
    from scipy.io import savemat

    if database.nbytes >= 2**32 - 256:
        raise UserError("A .mat file holds at most 4 GB an array, and these descriptors take more. Export npy.")
    with path.open("wb") as file:
        savemat(file, {"X": database.T, "Q": queries.T})
        file.seek(0)
        file.write((b"MATLAB 5.0 MAT-file, " + BLANK_SIGNATURE).ljust(_MAT_TEXT))
