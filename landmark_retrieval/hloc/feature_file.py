"""hloc's HDF5 file of global descriptors: a group for each photo, which may hold other features too."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from landmark_retrieval.errors import UserError

_DESCRIPTOR, _SIZE = "global_descriptor", "image_size"
_MODEL = "landmark-retrieval model"  # an attribute, since hloc takes the parent of every dataset for a photo


class Inventory(NamedTuple):
    """The photos that have a descriptor, its length, and its model's fingerprint if we wrote the file."""

    names: list[str]
    dim: int | None = None
    fingerprint: str | None = None

    def goes_with(self, other: "Inventory") -> bool:
        """Whether, for all that is known, the two are of one model."""
        return all(None in pair or pair[0] == pair[1] for pair in zip(self[1:], other[1:], strict=True))


def read_inventory(path: Path) -> Inventory:
    entries: list[str] = []
    with _opened(path, "r") as file:
        file.visit(entries.append)
        names = sorted(entry.rpartition("/")[0] for entry in entries if entry.endswith(f"/{_DESCRIPTOR}"))
        return Inventory(names, file[names[0]][_DESCRIPTOR].size if names else None, file.attrs.get(_MODEL))


def read_descriptors(path: Path, names: Sequence[str], dim: int) -> np.ndarray:
    """(N, dim) float32."""
    descriptors = np.empty((len(names), dim), np.float32)
    with _opened(path, "r") as file:
        for row, name in zip(descriptors, names, strict=True):
            values = file[f"{name}/{_DESCRIPTOR}"][()]
            if values.size != dim or not np.isfinite(values).all():
                raise UserError(f"In {path}, the descriptor of {name} is not {dim:,} finite values. Extract it again.")
            row[:] = values.ravel()
    return descriptors


def add_descriptors(path: Path, photos: Mapping[str, tuple[np.ndarray, tuple[int, int]]], fingerprint: str) -> None:
    """Add or replace each photo's descriptor, and its width and height."""
    with _opened(path, "a") as file:
        file.attrs[_MODEL] = fingerprint
        for name, (descriptor, size) in photos.items():
            group = file.require_group(name)
            for key, values in (_SIZE, np.array(size, np.int64)), (_DESCRIPTOR, descriptor):
                if key in group:
                    del group[key]
                group[key] = values


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, mode)
    except OSError as error:
        raise UserError(f"Cannot open {path} as hloc's HDF5 file of features ({error}).") from error
    with file:
        yield file
