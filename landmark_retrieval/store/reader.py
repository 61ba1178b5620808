"""A store on disk, opened for reading. docs/extract.md gives the format. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import STORE_MANIFEST, STORE_MODEL, PathLike
from landmark_retrieval.models.fingerprint import read_fingerprint
from landmark_retrieval.store.catalogue import Catalogue, read_catalogue
from landmark_retrieval.store.manifest import DATA, DamagedStore, Manifest, damaged


@dataclass(eq=False)
class Contents:
    """What a store says that it holds. Unlike a `Store`, this can be had while its shards are damaged."""

    path: Path
    manifest: Manifest
    catalogue: Catalogue


class Store(Contents):
    """A store as it was when opened; later writes do not change it.

    Attributes:
        names: The photos' sorted POSIX paths below `root`.
        descriptors: (N, D) float32, memory-mapped. Index it, or pass it to `np.asarray`. Damage raises `UserError`.
        sizes: (N, 2): each photo's width and height, before any EXIF turn.
        turns: (N,): the quarter turns clockwise by which the model set each photo upright.
        root: Where the photos were at the last `extract`.
        as_stored: Whether EXIF orientations and colour profiles were ignored.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        super().__init__(path, manifest, read_catalogue(path, manifest))
        self.root, self.as_stored = Path(manifest.root), manifest.as_stored
        self.names, self.descriptors = self.catalogue.names, self.catalogue.rows(path / DATA, manifest.dim)
        self.sizes, self.turns = self.catalogue.records["size"], self.catalogue.records["turns"]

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
        """The descriptors in order, as `Rows.blocks` gives them."""
        return self.descriptors.blocks(keep_mapped)

    def rows(self, index: Any) -> np.ndarray:
        """Some descriptors, as `descriptors[index]`."""
        return self.descriptors[index]


def open_store(path: PathLike) -> Store:
    """Open the store that `extract` wrote at `path`. It may be read-only, or in the middle of an update."""
    path = Path(path)
    if not path.is_dir():
        raise UserError(f"There is no store at {path}. `extract` makes one.")
    try:
        manifest = Manifest.read(path)
    except UserError as error:
        Manifest.recover(path)  # raises the same, unless `extract` has a spare copy to repair it from
        raise damaged(path, f"{STORE_MANIFEST} is missing, or is not as it was written") from error
    if manifest.catalogue is None:
        raise UserError(f"The store {path} has no photos yet: its first `extract` has not finished.")
    if manifest.model not in (None, read_fingerprint(path / STORE_MODEL)):
        raise damaged_model(path)
    try:
        return Store(path, manifest)
    except DamagedStore:
        if Manifest.read(path) == manifest:
            raise
    return open_store(path)  # a writer replaced the files just after we read the manifest


def damaged_model(store: Path) -> DamagedStore:
    return damaged(
        store,
        f"the settings or weights in {STORE_MODEL}/ are not the model that made its descriptors",
        "Run its `extract` command with a copy of that model as --model, or extract to a new folder",
    )
