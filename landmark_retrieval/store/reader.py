"""A store on disk, opened for reading. docs/extract.md gives the format. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import (
    STORE_MANIFEST,
    STORE_MODEL,
    PathLike,
    read_manifest,
    write_manifest,
)
from landmark_retrieval.models.fingerprint import read_fingerprint
from landmark_retrieval.store.catalogue import Catalogue, read_catalogue

DATA = "data"
_VERSION = 1
_LENGTH_ERROR = 0.02


@dataclass(frozen=True)
class Manifest:
    """The content of `store.json`. Replacing that file is the one step that changes a store."""

    dim: int
    root: str
    as_stored: bool
    model: str | None = None  # `model_digest`, once the model is written
    revision: str | None = None  # renewed whenever a name or a descriptor changes
    catalogue: str | None = None  # None until the first run has finished
    shards: tuple[str, ...] = ()

    def write(self, store: Path) -> None:
        write_manifest(store / STORE_MANIFEST, "store", _VERSION, asdict(self))

    @classmethod
    def read(cls, store: Path) -> "Manifest":
        content = read_manifest(store / STORE_MANIFEST, "store", _VERSION)
        try:
            manifest = msgspec.convert(content, cls)
        except ValueError as error:
            raise _damaged(store, f"in {STORE_MANIFEST}, {error}") from error
        if manifest.dim < 1:
            raise _damaged(store, f"in {STORE_MANIFEST}, dim cannot be {manifest.dim}")
        if manifest.model not in (None, model_digest(store)):
            raise _damaged(store, f"{STORE_MODEL}/ is not the model that made its descriptors")
        return manifest


class Store:
    """A store as it was when opened; later writes do not change it.

    Attributes:
        names: The photos' sorted POSIX paths below `root`.
        descriptors: (N, D) float32, memory-mapped. Index it, or pass it to `np.asarray`.
        sizes: (N, 2): each photo's width and height, before any EXIF turn.
        turns: (N,): the quarter turns clockwise by which the model set each photo upright.
        root: Where the photos were at the last `extract`.
        as_stored: Whether EXIF orientations and colour profiles were ignored.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        self.root, self.as_stored = Path(manifest.root), manifest.as_stored
        self.catalogue, self._is_checked = Catalogue(), False
        try:
            if manifest.catalogue is not None:
                self.catalogue = read_catalogue(path / DATA / manifest.catalogue, list(manifest.shards))
            self.descriptors = self.catalogue.rows(path / DATA, manifest.dim)
        except (FileNotFoundError, IsADirectoryError, BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise _damaged(path, error) from error
        self.names, self.sizes = self.catalogue.names, self.catalogue.records["size"]
        self.turns = np.zeros(len(self.names), np.int8)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Store {self.path}: {len(self):,} photos × {self.manifest.dim:,} values>"

    @property
    def fingerprint(self) -> str:
        """That of the model which made the descriptors."""
        return self.manifest.model or ""

    @property
    def precisions(self) -> list[str]:
        """The precisions in which its photos were described."""
        return [value.decode() for value in np.unique(self.catalogue.records["precision"])]

    def blocks(self, keep_mapped: bool = False) -> Iterator[np.ndarray]:
        """The descriptors in order, as `Rows.blocks` gives them. The first whole pass checks them."""
        for block in self.descriptors.blocks(keep_mapped):
            yield block if self._is_checked else self._checked(block)
        self._is_checked = True

    def rows(self, index: Any) -> np.ndarray:
        """Some descriptors, checked."""
        return self._checked(self.descriptors[index])

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        """What a disk or a copy has zeroed or overwritten has lost its unit length."""
        with np.errstate(all="ignore"):
            if not (np.abs(np.vecdot(rows, rows) - 1) < _LENGTH_ERROR).all():
                raise _damaged(self.path, f"some descriptors in {DATA}/ are overwritten")
        return rows


def open_store(path: PathLike) -> Store:
    """Open the store that `extract` wrote at `path`. It may be read-only, or in the middle of an update."""
    path = Path(path)
    if not path.is_dir():
        raise UserError(f"There is no store at {path}. `extract` makes one.")
    manifest = Manifest.read(path)
    if manifest.catalogue is None:
        raise UserError(f"The store {path} has no photos yet: its first `extract` has not finished.")
    try:
        return Store(path, manifest)
    except UserError:
        if Manifest.read(path) == manifest:
            raise
    return open_store(path)  # a writer replaced the files just after we read the manifest


def model_digest(store: Path) -> str:
    """The fingerprint of the model that the store carries."""
    return read_fingerprint(store / STORE_MODEL)


def _damaged(store: Path, reason: object) -> UserError:
    return UserError(f"The store {store} is damaged: {reason}. Restore it, or extract to a new folder.")
