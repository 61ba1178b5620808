"""Making new contents the store's, and reclaiming the space that they no longer need."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from landmark_retrieval.files import PARTIAL, STORE_MODEL
from landmark_retrieval.store.amendment import AmendedCatalogue
from landmark_retrieval.store.catalogue import UNNUMBERED, Catalogue
from landmark_retrieval.store.catalogue_files import write_catalogue
from landmark_retrieval.store.changes import absent, positions_in
from landmark_retrieval.store.manifest import DATA, Manifest
from landmark_retrieval.store.reader import Contents
from landmark_retrieval.store.shards import new_name, row_count

_MOST_SHARDS = 32  # a reader holds each open twice, and some systems allow a process 256 files
_LEAST_LIVE = 0.75
# Each commit writes the whole amendment, so past this size it is folded into the catalogue.
_MOST_CHANGES, _MOST_CHANGED_SHARE = 4096, 1 / 16


def commit(store: Contents, catalogue: Catalogue, root: Path) -> None:
    """Replace the content of `store`, whose lock the caller holds."""
    old, manifest = store.catalogue, replace(store.manifest, root=str(root))
    catalogue = catalogue.behind(old.shards)
    if old.names != catalogue.names or not np.array_equal(old.records["serial"], catalogue.records["serial"]):
        manifest = _revised(store, manifest, catalogue)
    positions = positions_in(old.names, catalogue.names)
    changed = positions < 0
    changed[~changed] = catalogue.records[~changed] != old.records[positions[~changed]]
    gone = absent(old.names, catalogue.names)
    if manifest.catalogue_checksum is None or not _is_few(changed.sum() + len(gone), old):
        manifest = _write_whole(store.path, manifest, catalogue)
    elif changed.any() or gone:
        manifest = _write(store.path, manifest, store.amended.amend(catalogue.take(np.flatnonzero(changed)), gone))
    _publish(store.path, manifest, [])


def commit_changes(store: Contents, added: Catalogue, removed: Iterable[str], unfinished: Iterable[str]) -> None:
    """Add and remove photos, at a cost that follows their number. The `unfinished` shards of killed runs stay."""
    manifest = _revised(store, store.manifest, added)
    manifest = _write(store.path, manifest, store.amended.amend(added, removed))
    _publish(store.path, manifest, absent(list(unfinished), added.shards))


def sweep(store: Path, manifest: Manifest, unfinished: Iterable[str]) -> None:
    """Delete our data files, but for the manifest's and the `unfinished` shards. Readers keep what they have mapped."""
    needed = {manifest.catalogue, manifest.amendment, *manifest.shards}
    needed |= {name for shard in unfinished for name in (shard, Path(shard).with_suffix(".journal").name)}
    patterns = f"{DATA}/*.journal", f"{DATA}/*.f32", f"{DATA}/*.npz", f"{DATA}/.*{PARTIAL}"
    for pattern in (*patterns, f"{STORE_MODEL}/.*{PARTIAL}", f".store.*{PARTIAL}"):
        for path in list(store.glob(pattern)):
            if path.name not in needed:
                with suppress(PermissionError):  # Windows, while a reader has it: the next run tries again
                    path.unlink()


def _revised(store: Contents, manifest: Manifest, catalogue: Catalogue) -> Manifest:
    """The manifest of a new revision. The catalogue's new descriptors are given their serial numbers."""
    revision, serials = new_name(""), catalogue.records["serial"]
    lineage, first = (store.lineage, store.next_serial) if len(store.amended) else (revision, 0)
    count = np.count_nonzero(is_new := serials == UNNUMBERED)
    serials[is_new] = np.arange(first, first + count)
    # One number is left out, so that `next_serial` also tells which of two revisions is the later.
    return replace(manifest, revision=revision, lineage=lineage, next_serial=first + int(count) + 1)


def _is_few(changes: int, catalogue: Catalogue) -> bool:
    return changes <= min(_MOST_CHANGES, _MOST_CHANGED_SHARE * len(catalogue.names))


def _write(store: Path, manifest: Manifest, amended: AmendedCatalogue) -> Manifest:
    if not _is_few(amended.changes, amended.base):
        return _write_whole(store, manifest, amended.merged)
    added = _compact(store / DATA, amended.added, manifest.dim, _MOST_SHARDS // 4, amended.base.shards)
    name, checksum = write_catalogue(store / DATA, added, amended.removed)
    return replace(manifest, amendment=name, amendment_checksum=checksum, shards=tuple(added.shards))


def _write_whole(store: Path, manifest: Manifest, catalogue: Catalogue) -> Manifest:
    catalogue = _compact(store / DATA, catalogue, manifest.dim, _MOST_SHARDS, [])
    name, checksum = write_catalogue(store / DATA, catalogue)
    manifest = replace(manifest, catalogue=name, catalogue_checksum=checksum, shards=tuple(catalogue.shards))
    return replace(manifest, amendment=None, amendment_checksum=None)


def _publish(store: Path, manifest: Manifest, unfinished: list[str]) -> None:
    if not manifest.is_written(store):
        manifest.write(store)
    sweep(store, manifest, unfinished)


def _compact(folder: Path, catalogue: Catalogue, dim: int, most: int, fixed: list[str]) -> Catalogue:
    """Copy the live rows of wasteful shards, and of the smallest if there are `most`, into one new shard.

    The `fixed` shards, with which the catalogue's begin, stay as they are.
    """
    shards, records = catalogue.shards, catalogue.records
    live = np.bincount(records["shard"], minlength=len(shards))
    own = sorted((at for at in range(len(fixed), len(shards)) if live[at]), key=live.__getitem__)
    merged = {at for at in own if live[at] < _LEAST_LIVE * row_count(folder / shards[at], dim)}
    merged.update(own[: -most // 2] if len(own) >= most else [])
    kept = [*range(len(fixed)), *sorted(set(own) - merged)]
    if len(kept) == len(shards):
        return catalogue
    number = np.full(len(shards), len(kept))
    number[kept] = np.arange(len(kept))
    records, shards = records.copy(), [shards[at] for at in kept]
    records["shard"] = number[records["shard"]]
    if len(moved := np.flatnonzero(records["shard"] == len(kept))):
        shards.append(new_name(".f32"))
        with (folder / shards[-1]).open("xb") as shard:
            for block in catalogue.take(moved).rows(folder, dim).blocks():
                shard.write(block.data)
            shard.flush()
            os.fsync(shard.fileno())
        records["row"][moved] = np.arange(len(moved))
    return Catalogue(catalogue.names, records, shards)
