"""Which photos an update keeps, and which it describes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.store.catalogue import Catalogue, checksum, stamp
from landmark_retrieval.threads import cores, threaded_map

_UNREAD = -2  # no record has this checksum


@dataclass(frozen=True)
class Changes:
    """The photos whose descriptors stay, and the names and (n, 3) stamps of those to describe.

    `renamed` are the former names of kept photos. `damaged` are those of `names` whose files have not changed.
    """

    kept: Catalogue
    names: list[str]
    stamps: np.ndarray
    skipped: dict[str, str]
    renamed: list[str]
    damaged: list[str] = field(default_factory=list)

    def redescribing(self, is_damaged: np.ndarray) -> "Changes":
        """These changes, with the kept photos whose descriptors are damaged among those to describe."""
        if not is_damaged.any():
            return self
        damaged = self.kept.take(np.flatnonzero(is_damaged))
        return replace(
            self,
            kept=self.kept.take(np.flatnonzero(~is_damaged)),
            names=self.names + damaged.names,
            stamps=np.vstack([self.stamps, damaged.records["stamp"]]),
            skipped={name: self.skipped[name] for name in absent(list(self.skipped), damaged.names)},
            damaged=damaged.names,
        )


def compare(known: Catalogue, root: Path, names: list[str]) -> Changes:
    """Compare the sorted `names` below `root` with the photos already described."""
    stamps, faults = np.zeros((len(names), 3), np.int64), {}
    for index, name in enumerate(names):
        try:
            stamps[index] = stamp(f"{root}/{name}")
        except OSError as error:
            faults[index] = error
    positions = positions_in(known.names, names)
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


def positions_in(known: list[str], names: list[str]) -> np.ndarray:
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
