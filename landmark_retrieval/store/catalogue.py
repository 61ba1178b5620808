"""The catalogue: for each photo, where its descriptor lies and which file it was computed from."""

import os
import zlib
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from landmark_retrieval.store.shards import Rows, Shards

RECORD = np.dtype(
    [
        ("shard", "<i4"),
        ("row", "<i8"),
        ("size", "<i4", 2),
        ("stamp", "<i8", 3),
        ("checksum", "<i8"),
        ("precision", "S8"),
        ("turns", "<i4"),
        ("row_checksum", "<u8"),
        ("serial", "<i8"),  # stays with a descriptor through renames and compaction, so an index can go by it
    ]
)
UNNUMBERED = -1  # the serial of a descriptor that is not committed yet
Stamp = tuple[int, int, int]


def stamp(path: str) -> Stamp:
    """A file's length and times. While they stay the same, so does its content."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def checksum(path: str) -> int:
    """The CRC-32 of a photo's file, which tells one that was only copied or touched from one that was edited."""
    value = 0
    with open(path, "rb") as file:  # noqa: PTH123
        while chunk := file.read(1 << 20):
            value = zlib.crc32(chunk, value)
    return value


@dataclass(frozen=True)
class Catalogue:
    """One `RECORD` for each of the sorted `names`. A record's `shard` is a position among the files `shards`."""

    names: list[str] = field(default_factory=list)
    records: np.ndarray = field(default_factory=lambda: np.empty(0, RECORD))
    shards: list[str] = field(default_factory=list)

    def take(self, positions: np.ndarray) -> "Catalogue":
        """The photos at `positions`, and only the shards that they lie in."""
        records = self.records[positions]
        used, records["shard"] = np.unique(records["shard"], return_inverse=True)
        return Catalogue([self.names[at] for at in positions], records, [self.shards[at] for at in used])

    def updated(self, *others: "Catalogue") -> "Catalogue":
        """These photos and the others', sorted by name. Of several with one name, the last is kept."""
        if not others:
            return self
        names, records, shards = list(self.names), [self.records], list(self.shards)
        for other in others:
            names += other.names
            renumbered = other.behind(shards)
            records.append(renumbered.records)
            shards = renumbered.shards
        order = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
        by_name = np.array(names, object)[order]
        superseded = np.flatnonzero(by_name[:-1] == by_name[1:])
        return Catalogue(names, np.concatenate(records), shards).take(np.delete(order, superseded))

    def behind(self, shards: list[str]) -> "Catalogue":
        """The same photos, with a list of shards that begins with `shards`."""
        number = {name: at for at, name in enumerate(dict.fromkeys([*shards, *self.shards]))}
        records = self.records.copy()
        records["shard"] = np.array([number[name] for name in self.shards], np.int32)[records["shard"]]
        return Catalogue(self.names, records, list(number))

    def rows(self, folder: Path, dim: int) -> Rows:
        return Rows(Shards([folder / name for name in self.shards], dim, [self.records]), self.records)

    def position(self, name: str) -> int | None:
        at = bisect_left(self.names, name)
        return at if self.names[at : at + 1] == [name] else None

    def positions_from(self, prefix: str) -> np.ndarray:
        """Those of the names that begin with `prefix`."""
        after = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        return np.arange(bisect_left(self.names, prefix), bisect_left(self.names, after))

    def positions_of(self, serials: np.ndarray) -> np.ndarray:
        """Where the photo with each of these serial numbers is, or -1."""
        known, positions = self._by_serial
        at = known[:-1].searchsorted(serials)
        return np.where(known[at] == serials, positions[at], -1)

    @cached_property
    def holds_serial(self) -> np.ndarray:
        """For each serial number up to the highest, whether one of the photos has it."""
        held = np.zeros(self.records["serial"].max(initial=-1) + 1, bool)
        held[self.records["serial"]] = True
        return held

    @cached_property
    def _by_serial(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted serial numbers and their positions, and one more pair for a search that runs past them."""
        serials = np.ascontiguousarray(self.records["serial"])
        order = np.argsort(serials)
        return np.append(serials[order], -1), np.append(order, -1)
