"""Which photos an update keeps, which it describes, and whether it would lose too many."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.store.catalogue import Catalogue, checksum, stamp
from landmark_retrieval.store.reader import Store
from landmark_retrieval.threads import cores, threaded_map

_FEW = 100
_UNREAD = -2  # no record has this checksum


@dataclass(frozen=True)
class Changes:
    """The photos whose descriptors stay, and the names and (n, 3) stamps of those to describe.

    `renamed` are the former names of kept photos.
    """

    kept: Catalogue
    names: list[str]
    stamps: np.ndarray
    skipped: dict[str, str]
    renamed: list[str]


def plan(known: Catalogue, root: Path, names: list[str]) -> Changes:
    """Compare the sorted `names` below `root` with the photos already described."""
    stamps, faults = np.zeros((len(names), 3), np.int64), {}
    for index, name in enumerate(names):
        try:
            stamps[index] = stamp(f"{root}/{name}")
        except OSError as error:
            faults[index] = error
    positions = _positions(known.names, names)
    held = np.flatnonzero(positions >= 0)
    recorded = known.records["stamp"][positions[held]]
    same = np.zeros(len(names), bool)
    same[held] = (recorded == stamps[held]).all(axis=1)

    def checksums(indices: np.ndarray) -> np.ndarray:
        def read(index: int) -> int:
            try:
                return checksum(f"{root}/{names[index]}")
            except OSError as error:
                faults[index] = error
                return _UNREAD

        found = np.empty(len(indices), np.int64)
        with progress.bar("Comparing photos", len(indices)) as advance:
            for at, value in enumerate(threaded_map(read, indices, cores(), 64)):
                found[at] = value
                advance(1)
        return found

    touched = held[~same[held] & (recorded[:, 0] == stamps[held, 0])]
    same[touched] = checksums(touched) == known.records["checksum"][positions[touched]]
    renamed = _renamed(known, np.setdiff1d(np.arange(len(known.names)), positions), names, stamps, ~same, checksums)
    positions[list(renamed)], same[list(renamed)] = list(renamed.values()), True
    keep, describe = same.copy(), ~same
    for index, fault in faults.items():
        # A photo that is there but cannot be read just now keeps its descriptor.
        keep[index] = positions[index] >= 0 and not isinstance(fault, FileNotFoundError | NotADirectoryError)
        describe[index] = False
    kept = replace(known.take(positions[keep]), names=[names[index] for index in np.flatnonzero(keep)])
    kept.records["stamp"][same[keep]] = stamps[same]
    skipped = {names[index]: str(fault.strerror) for index, fault in faults.items()}
    former = [known.names[position] for position in renamed.values()]
    return Changes(kept, [names[index] for index in np.flatnonzero(describe)], stamps[describe], skipped, former)


def _renamed(
    known: Catalogue,
    gone: np.ndarray,
    names: list[str],
    stamps: np.ndarray,
    is_new: np.ndarray,
    checksums: Callable[[np.ndarray], np.ndarray],
) -> dict[int, int]:
    """For new photos that are in fact `gone` ones under another name: their positions in `known`.

    Among millions, a length and a CRC-32 could agree by chance, so the file's own name or its time must agree too.
    """
    records, by_content = known.records, defaultdict(list)
    for position in gone.tolist():
        by_content[records["stamp"][position, 0], records["checksum"][position]].append(position)
    suspects, renamed = np.flatnonzero(is_new & np.isin(stamps[:, 0], records["stamp"][gone, 0])), {}
    for index, value in zip(suspects.tolist(), checksums(suspects), strict=True):
        alike = by_content.get((stamps[index, 0], value), [])
        for position in alike:
            same_name = known.names[position].rpartition("/")[2] == names[index].rpartition("/")[2]
            if same_name or records["stamp"][position, 1] == stamps[index, 1]:
                renamed[index] = position
                alike.remove(position)
                break
    return renamed


def _positions(known: list[str], names: list[str]) -> np.ndarray:
    """Where each of `names` is in `known`, or -1."""
    if known == names:
        return np.arange(len(names))
    position = {name: index for index, name in enumerate(known)}
    return np.array([position.get(name, -1) for name in names], np.int64)


def absent(names: list[str], *present: list[str]) -> list[str]:
    """Those of `names` that are in none of the other lists."""
    if not names or names in present:
        return []
    found = set().union(*present)
    return [name for name in names if name not in found]


def refuse_loss(store: Store, root: Path, lost: list[str], renamed: list[str]) -> None:
    """Stop where losing `lost` looks more like a wrong or half-mounted root than like deleted photos."""
    if not lost:
        return
    moved, folders = root != store.root, Counter(map(_folder, store.names))
    # Where a disk is not mounted, whole folders vanish.
    vanished = sum(count for folder, count in Counter(map(_folder, lost)).items() if count == folders[folder])
    most = len(lost) > len(store) / 2 and (moved or len(lost) > _FEW or (root / lost[0]).exists())
    # A root that has moved down takes some photos along, and would leave the rest behind.
    if most or (moved and renamed) or len(lost) == len(store) or vanished > max(_FEW, len(store) / 10):
        origin = f" It was made from {store.root}." if moved else ""
        raise UserError(
            f"{len(lost):,} of the {len(store):,} photos in the store {store.path} would be lost, since they "
            f"are not among those given in {root} ({some(lost, 3)}).{origin} A run gives a store's whole content, "
            "under names relative to one root. Check the folder and its mounts; pass --prune if they are to go."
        )


def _folder(name: str) -> str:
    return name.rpartition("/")[0]
