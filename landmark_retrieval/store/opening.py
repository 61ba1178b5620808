"""Opening a store for an update: lock it, create it or check its model, and take in what a killed run left."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from landmark_retrieval import progress
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import MODEL_MANIFEST, STORE_MANIFEST, STORE_MODEL, locked
from landmark_retrieval.models.fingerprint import read_fingerprint
from landmark_retrieval.outputs import require_our_folder
from landmark_retrieval.store.amendment import AmendedCatalogue
from landmark_retrieval.store.catalogue import UNNUMBERED, Catalogue
from landmark_retrieval.store.catalogue_files import read_amended, read_base
from landmark_retrieval.store.commit import sweep
from landmark_retrieval.store.damage import model_is_intact
from landmark_retrieval.store.journal import read_journals
from landmark_retrieval.store.manifest import DATA, SPARE_MANIFEST, DamagedStore, Manifest, damaged
from landmark_retrieval.store.reader import Contents, damaged_model

_WAIT_SECONDS = 2  # outlasts another process that adds or removes a few photos


class GivenModel(NamedTuple):
    """All that a store needs of a model: its descriptors' length, its fingerprint, and how to write its folder."""

    dim: int
    fingerprint: Callable[[], str]
    write: Callable[[Path], None]


@dataclass(eq=False)
class OpenedStore(Contents):
    """`described` is the catalogue together with the photos that killed runs described and did not commit."""

    described: Catalogue
    lost_catalogue: bool


def existing_manifest(path: Path) -> Manifest | None:
    """The manifest of a store that holds descriptors, if only from a killed run, and so is tied to its model.

    A folder that is neither a store nor free for one is refused.
    """
    marker = SPARE_MANIFEST if (path / SPARE_MANIFEST).is_file() else STORE_MANIFEST
    require_our_folder(path, marker, "store")
    if not (path / marker).is_file():
        return None
    manifest = Manifest.recover(path)
    return manifest if manifest.catalogue is not None or any(read_journals(path / DATA, [])) else None


def require_same_model(path: Path, manifest: Manifest, fingerprint: str) -> None:
    if fingerprint != manifest.model:
        raise UserError(
            f"The store {path} was made with another model or other preprocessing. Leave out --model to "
            "keep the store's own, or choose a new --out."
        )


def as_writer(path: Path, wait_seconds: float) -> AbstractContextManager[None]:
    return locked(path, f"Another process is writing the store {path}. Run again after it.", wait_seconds)


@contextmanager
def open_for_update(path: Path, root: Path, model: GivenModel | None, as_stored: bool) -> Iterator[OpenedStore]:
    """Be the store's one writer. Without a `model`, the store must have its own."""
    existing_manifest(path)  # so that no lock file is left in someone else's folder
    with as_writer(path, _WAIT_SECONDS):
        if model is not None and existing_manifest(path) is None:
            manifest = _create(path, root, model, as_stored)
        else:
            manifest = Manifest.recover(path)
            _check_settings(path, manifest, model, as_stored)
        (path / DATA).mkdir(exist_ok=True)
        amended, known, lost_catalogue = _salvage(path, manifest)
        described = known.updated(*read_journals(path / DATA, manifest.shards))
        sweep(path, manifest, set(described.shards) - set(manifest.shards))
        yield OpenedStore(path, manifest, amended, described, lost_catalogue)


def _salvage(path: Path, manifest: Manifest) -> tuple[AmendedCatalogue, Catalogue, bool]:
    """The store's contents, the photos that need no describing, and whether damage has made the contents unknown."""
    base = Catalogue()
    try:
        amended = read_amended(path, manifest, base := read_base(path, manifest))
    except DamagedStore:
        which = "its latest" if base.names else "its"
        progress.say(f"The catalogue of {path} is damaged, so {which} photos must be described again.")
        base.records["serial"] = UNNUMBERED
        return AmendedCatalogue(), base, True
    return amended, amended.merged, False


def _create(path: Path, root: Path, model: GivenModel, as_stored: bool) -> Manifest:
    manifest = Manifest(model.dim, str(root), as_stored)
    manifest.write(path)  # marks the folder as ours, should the run be killed
    manifest = replace(manifest, model=_write_model(path, model))
    manifest.write(path)
    return manifest


def _check_settings(path: Path, manifest: Manifest, model: GivenModel | None, as_stored: bool) -> None:
    """Refuse a run that would describe photos otherwise than the store's were. Restore its model if need be."""
    if manifest.as_stored != as_stored:
        how = "ignores" if manifest.as_stored else "applies"
        raise UserError(f"The store {path} {how} EXIF orientation, unlike this run. Choose a new store.")
    if model is not None:
        require_same_model(path, manifest, model.fingerprint())
    if not model_is_intact(path, manifest.model):
        if model is None:
            raise damaged_model(path)
        _write_model(path, model)
        progress.say(f"The model in {path} was damaged, and has been restored.")
    if manifest.catalogue_checksum is None:  # format 1 would not show this damage, and every row would be misread
        dim = json.loads((path / STORE_MODEL / MODEL_MANIFEST).read_bytes()).get("dim")
        if dim != manifest.dim:
            raise damaged(path, f"dim is {manifest.dim} in {STORE_MANIFEST}, but {dim} in its model", "Correct it")


def _write_model(path: Path, model: GivenModel) -> str:
    """Return the fingerprint of what was written."""
    (path / STORE_MODEL / MODEL_MANIFEST).unlink(missing_ok=True)  # a damaged one would pass for another tool's
    model.write(path / STORE_MODEL)
    return read_fingerprint(path / STORE_MODEL)
