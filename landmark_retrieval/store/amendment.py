"""A large catalogue and the few changes made to it since it was written.

A small commit writes only the changes, and a reader that has the catalogue reads only them. So nothing here but
`merged` goes through all photos.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from landmark_retrieval.store.catalogue import RECORD, Catalogue

_RAW = f"V{RECORD.itemsize}"  # NumPy moves records several times faster as plain bytes


@dataclass(frozen=True, eq=False)
class AmendedCatalogue:
    """The photos of `base` without those at the sorted positions `removed`, and those of `added`, in order of name.

    The shards of `added` begin with those of `base`, so that the records of both count shards alike.
    """

    base: Catalogue = field(default_factory=Catalogue)
    removed: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    added: Catalogue = field(default_factory=Catalogue)

    def __len__(self) -> int:
        return len(self.base.names) - len(self.removed) + len(self.added.names)

    def __getitem__(self, index: Any) -> np.ndarray:
        """The records at some positions. An index of anything but integers goes through `merged`."""
        if not self.changes or np.asarray(index).dtype.kind not in "iu":
            return self.merged.records[index]
        is_added, at = self._locate(index)
        records = self.base.records.take(np.where(is_added, 0, at).ravel())
        records[is_added.ravel()] = self.added.records[at[is_added]]
        return records.reshape(at.shape)[()]

    @property
    def changes(self) -> int:
        return len(self.removed) + len(self.added.names)

    @property
    def shards(self) -> list[str]:
        return self.added.shards or self.base.shards

    def amend(self, added: Catalogue, removed: Iterable[str]) -> "AmendedCatalogue":
        """With the photos of `added` in place of any of the same name, and without those called `removed`."""
        gone = {*removed, *added.names}
        in_base = [at for name in gone if (at := self.base.position(name)) is not None]
        kept = self.added.take(np.flatnonzero([name not in gone for name in self.added.names]))
        all_removed = np.union1d(self.removed, np.array(in_base, np.int64))
        return AmendedCatalogue(self.base, all_removed, kept.updated(added).behind(self.base.shards))

    @cached_property
    def merged(self) -> Catalogue:
        if not self.changes:
            return self.base

        def spliced(base: np.ndarray, added: np.ndarray) -> np.ndarray:
            return np.insert(np.delete(base, self.removed), self._kept_before, added)

        names = spliced(np.fromiter(self.base.names, object), np.fromiter(self.added.names, object))
        records = spliced(self.base.records.view(_RAW), self.added.records.view(_RAW))
        return Catalogue(names.tolist(), records.view(RECORD), self.shards)

    def parts(self) -> list[np.ndarray]:
        """All records, in no order, and without copying them."""
        edges = pairwise([-1, *self.removed.tolist(), len(self.base.names)])
        return [self.added.records, *(self.base.records[start + 1 : stop] for start, stop in edges)]

    def name(self, position: int) -> str:
        if not self.changes:
            return self.base.names[position]
        is_added, at = self._locate(position)
        return (self.added if is_added else self.base).names[at]

    def position(self, name: str) -> int | None:
        if (at := self.added.position(name)) is not None:
            return int(self._added_at[at])
        if (at := self.base.position(name)) is None or at in self.removed:
            return None
        return int(self._from_base(at))

    def names_from(self, prefix: str) -> list[str]:
        """The names that begin with `prefix`."""
        in_base = np.setdiff1d(self.base.positions_from(prefix), self.removed)
        in_added = self.added.positions_from(prefix)
        return sorted([self.base.names[at] for at in in_base] + [self.added.names[at] for at in in_added])

    def holds_serial(self, count: int) -> np.ndarray:
        """For each serial number below `count`, whether one of the photos has it."""
        held = np.pad(self.base.holds_serial, (0, count - len(self.base.holds_serial)))
        held[self.base.records["serial"][self.removed]] = False
        held[self.added.records["serial"]] = True
        return held

    def positions_of(self, serials: np.ndarray) -> np.ndarray:
        """Where the photos with these serial numbers are. Each must be held, or be −1, which stays −1."""
        in_added = self.added.positions_of(serials)
        positions = self._from_base(self.base.positions_of(serials))
        positions[in_added >= 0] = self._added_at[in_added[in_added >= 0]]
        return positions

    @cached_property
    def _kept_before(self) -> np.ndarray:
        """For each added photo, how many of the base's remaining photos come before it."""
        in_base = np.array([bisect_left(self.base.names, name) for name in self.added.names], np.int64)
        return in_base - self.removed.searchsorted(in_base)

    @cached_property
    def _added_at(self) -> np.ndarray:
        return self._kept_before + np.arange(len(self._kept_before))

    @cached_property
    def _kept_before_removed(self) -> np.ndarray:
        return self.removed - np.arange(len(self.removed))

    def _from_base(self, in_base: Any) -> Any:
        kept = in_base - self.removed.searchsorted(in_base)
        return kept + self._kept_before.searchsorted(kept, "right")

    def _locate(self, index: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each position, whether its photo is an added one, and where it is in `added` or else in `base`."""
        positions = np.asarray(index, np.int64)
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"there are only {len(self):,} photos")
        positions = np.where(positions < 0, positions + len(self), positions)
        added_before = self._added_at.searchsorted(positions)
        is_added, kept = self._added_at.searchsorted(positions, "right") > added_before, positions - added_before
        in_base = kept + self._kept_before_removed.searchsorted(kept, "right")
        return np.asarray(is_added), np.where(is_added, added_before, in_base)
