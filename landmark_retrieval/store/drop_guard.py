"""Stopping an update that would drop photos because of a wrong folder or an unmounted disk."""

from collections import Counter
from pathlib import Path

from landmark_retrieval.errors import UserError, some
from landmark_retrieval.store.manifest import DATA
from landmark_retrieval.store.reader import Contents
from landmark_retrieval.store.shards import row_count

_FEW = 100
_REMEDY = "Check the folder, and that its disks are mounted. If the photos are meant to go, pass --prune."


def refuse_suspect_drop(store: Contents, root: Path, dropped: list[str], renamed: list[str]) -> None:
    """Raise unless the `dropped` photos look deleted on purpose. `renamed` photos stay, under new names."""
    if dropped and (sign := _sign_of_mistake(store, root, dropped, renamed)):
        origin = f" The store was made from {store.manifest.root}." if root != Path(store.manifest.root) else ""
        raise UserError(
            f"{len(dropped):,} of the {len(store.catalogue.names):,} photos in the store {store.path} would be "
            f"dropped ({some(dropped, 3)}), since they are not among those given in {root}. {sign}{origin} {_REMEDY} "
            "To add photos and keep the rest, pass --add."
        )


def refuse_suspect_rebuild(store: Contents, root: Path, given: int) -> None:
    """With its catalogue lost, only the length of the shards says how many photos a store held."""
    shards = [store.path / DATA / name for name in store.manifest.shards]
    held = sum(row_count(shard, store.manifest.dim) for shard in shards if shard.exists())
    if given < held / 2:
        raise UserError(
            f"The store {store.path} has a damaged catalogue, and must be described again. It held about {held:,} "
            f"photos, but only {given:,} were given in {root}. {_REMEDY}"
        )


def _sign_of_mistake(store: Contents, root: Path, dropped: list[str], renamed: list[str]) -> str | None:
    names, same_root = store.catalogue.names, root == Path(store.manifest.root)
    if len(dropped) == len(names):
        return "None would be left."
    if same_root and len(dropped) <= _FEW and not (root / dropped[0]).exists():
        return None  # a few photos were deleted
    if len(dropped) > len(names) / 2:
        return "That is more than half."
    if not same_root and renamed:
        return "This looks like a sub-folder of the store's own."
    held = Counter(map(_folder, names))
    in_vanished_folders = sum(n for folder, n in Counter(map(_folder, dropped)).items() if n == held[folder])
    if in_vanished_folders > max(_FEW, len(names) / 10):
        return "Whole folders are missing."
    return None


def _folder(name: str) -> str:
    return name.rpartition("/")[0]
