"""A store on disk, opened for reading. docs/extract.md gives the format. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import STORE_MANIFEST, STORE_MODEL, PathLike
from landmark_retrieval.models.fingerprint import read_fingerprint
from landmark_retrieval.store.amendment import AmendedCatalogue
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.catalogue_files import read_amended, read_base
from landmark_retrieval.store.manifest import DATA, DamagedStore, Manifest, damaged
from landmark_retrieval.store.shards import Rows, Shards


@dataclass(eq=False)
class Contents:
    """What a store says that it holds. Unlike a `Store`, this can be had while its shards are damaged."""

    path: Path
    manifest: Manifest
    amended: AmendedCatalogue

    @property
    def catalogue(self) -> Catalogue:
        return self.amended.merged

    @property
    def lineage(self) -> str | None:
        """Within one lineage, a serial number always stands for the same descriptor."""
        return self.manifest.lineage or self.manifest.revision

    @property
    def next_serial(self) -> int:
        """It is above every photo's serial number, and grows with each revision."""
        return self.manifest.next_serial or len(self.amended)


class Store(Contents):
    """A store as it was when opened; later writes do not change it.

    A photo's *row* is its place among `names`. After a small commit, `names`, `sizes`, `turns` and slices go through
    all photos when first used. `name`, `position`, and `records` or `descriptors` of some rows never do.

    Attributes:
        names: The photos' sorted POSIX paths below `root`.
        descriptors: (N, D) float32, memory-mapped. Index it, or pass it to `np.asarray`. Damage raises `UserError`.
        sizes: (N, 2): each photo's width and height, before any EXIF turn.
        turns: (N,): the quarter turns clockwise by which the model set each photo upright.
        root: Where the photos were at the last `extract`.
        as_stored: Whether EXIF orientations and colour profiles were ignored.
    """

    def __init__(self, path: Path, manifest: Manifest, earlier: "Store | None" = None) -> None:
        paths = [path / DATA / name for name in manifest.shards]
        if earlier is not None and earlier.manifest.catalogue == manifest.catalogue:
            amended = read_amended(path, manifest, earlier.amended.base)
            self.shards: Shards = Shards(paths, manifest.dim, [amended.added.records], earlier.shards)
        else:
            amended = read_amended(path, manifest, read_base(path, manifest))
            self.shards = Shards(paths, manifest.dim, amended.parts())
        super().__init__(path, manifest, amended)
        self.root, self.as_stored = Path(manifest.root), manifest.as_stored
        self.descriptors = Rows(self.shards, amended)

    def __len__(self) -> int:
        return len(self.amended)

    def __repr__(self) -> str:
        return f"<Store {self.path}: {len(self):,} photos × {self.manifest.dim:,} values>"

    @cached_property
    def names(self) -> list[str]:
        return self.catalogue.names

    @property
    def sizes(self) -> np.ndarray:
        return self.catalogue.records["size"]

    @property
    def turns(self) -> np.ndarray:
        return self.catalogue.records["turns"]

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

    def name(self, row: int) -> str:
        return self.amended.name(row)

    def position(self, name: str) -> int | None:
        """The row of the photo of that name, if there is one."""
        return self.amended.position(name)

    def records(self, rows: Any) -> np.ndarray:
        """The catalogue's records of one or several rows."""
        return self.amended[rows]

    def holds_serial(self) -> np.ndarray:
        """For each serial number below `next_serial`, whether one of the photos has it."""
        return self.amended.holds_serial(self.next_serial)

    def latest(self) -> "Store":
        """The store as it is now. Only what has changed since this one is read."""
        store = _open(self.path, self)
        if (store.fingerprint, store.as_stored) != (self.fingerprint, self.as_stored):
            raise UserError(f"{self.path} has been given another model since it was opened. Open it again.")
        return store


def open_store(path: PathLike) -> Store:
    """Open the store that `extract` wrote at `path`. It may be read-only, or in the middle of an update."""
    return _open(Path(path), None)


def _open(path: Path, earlier: Store | None) -> Store:
    if not path.is_dir():
        raise UserError(f"There is no store at {path}. `extract` makes one.")
    try:
        manifest = Manifest.read(path)
    except UserError as error:
        Manifest.recover(path)  # raises the same, unless `extract` has a spare copy to repair it from
        raise damaged(path, f"{STORE_MANIFEST} is missing, or is not as it was written") from error
    if earlier is not None and manifest == earlier.manifest:
        return earlier
    if manifest.catalogue is None:
        raise UserError(f"The store {path} has no photos yet: its first `extract` has not finished.")
    if manifest.model not in (None, read_fingerprint(path / STORE_MODEL)):
        raise damaged_model(path)
    try:
        return Store(path, manifest, earlier)
    except DamagedStore:
        if Manifest.read(path) == manifest:
            raise
    return _open(path, earlier)  # a writer replaced the files just after we read the manifest


def damaged_model(store: Path) -> DamagedStore:
    return damaged(
        store,
        f"the settings or weights in {STORE_MODEL}/ are not the model that made its descriptors",
        "Run its `extract` command with a copy of that model as --model, or extract to a new folder",
    )
