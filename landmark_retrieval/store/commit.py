"""Making a new catalogue the store's, and reclaiming the space that it no longer needs."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from landmark_retrieval.files import PARTIAL, STORE_MODEL
from landmark_retrieval.store.catalogue import Catalogue, write_catalogue
from landmark_retrieval.store.manifest import DATA
from landmark_retrieval.store.reader import Contents
from landmark_retrieval.store.shards import new_name, row_count

_MOST_SHARDS = 64  # a reader holds a file open for each
_LEAST_LIVE = 0.75


def commit(store: Contents, catalogue: Catalogue, root: Path) -> None:
    """Replace the content of `store`, whose lock the caller holds."""
    manifest, old, folder = replace(store.manifest, root=str(root)), store.catalogue, store.path / DATA
    same_rows = (catalogue.names, catalogue.shards) == (old.names, old.shards) and all(
        np.array_equal(catalogue.records[key], old.records[key]) for key in ("shard", "row")
    )
    if not same_rows:
        catalogue = _compact(folder, catalogue, manifest.dim)
        manifest = replace(manifest, revision=new_name(""), shards=tuple(catalogue.shards))
    if not same_rows or manifest.catalogue_checksum is None or not np.array_equal(catalogue.records, old.records):
        checksum = write_catalogue(folder / (name := new_name(".npz")), catalogue)
        manifest = replace(manifest, catalogue=name, catalogue_checksum=checksum)
    if not manifest.is_written(store.path):
        manifest.write(store.path)
    sweep(store.path, {manifest.catalogue, *manifest.shards})


def sweep(store: Path, needed: set[str | None]) -> None:
    """Delete our data files other than the `needed`. Readers keep those that they have mapped."""
    patterns = f"{DATA}/*.journal", f"{DATA}/*.f32", f"{DATA}/*.npz", f"{DATA}/.*{PARTIAL}"
    for pattern in (*patterns, f"{STORE_MODEL}/.*{PARTIAL}", f".store.*{PARTIAL}"):
        for path in list(store.glob(pattern)):
            if path.name not in needed:
                with suppress(PermissionError):  # Windows, while a reader has it: the next run tries again
                    path.unlink()


def _compact(folder: Path, catalogue: Catalogue, dim: int) -> Catalogue:
    """Copy the live rows of wasteful shards, and of the smallest if there are too many, into one new shard."""
    live = np.bincount(catalogue.records["shard"])
    merged = live < _LEAST_LIVE * np.array([row_count(folder / name, dim) for name in catalogue.shards])
    if len(live) >= _MOST_SHARDS:
        merged[np.argsort(live)[: -_MOST_SHARDS // 2]] = True
    if not merged.any():
        return catalogue
    moved = catalogue.take(np.flatnonzero(merged[catalogue.records["shard"]]))
    with (folder / (name := new_name(".f32"))).open("xb") as shard:
        for block in moved.rows(folder, dim).blocks():
            shard.write(block.data)
        shard.flush()
        os.fsync(shard.fileno())
    moved.records["shard"], moved.records["row"] = 0, np.arange(len(moved.names))
    return catalogue.updated(replace(moved, shards=[name]))
