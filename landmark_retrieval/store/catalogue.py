"""The catalogue: for each photo, where its descriptor lies and which file it was computed from."""

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from landmark_retrieval.files import written_aside
from landmark_retrieval.store.shards import Rows

RECORD = np.dtype(
    [
        ("shard", "<i4"),
        ("row", "<i8"),
        ("size", "<i4", 2),
        ("stamp", "<i8", 3),
        ("checksum", "<i8"),
        ("precision", "S8"),
    ]
)
Stamp = tuple[int, int, int]


def stamp(path: str) -> Stamp:
    """A file's length and times. While they stay the same, so does its content."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def checksum(path: str) -> int:
    """The CRC-32 of a file, which tells a photo that was only copied or touched from one that was edited."""
    value = 0
    with open(path, "rb") as file:  # noqa: PTH123
        while chunk := file.read(1 << 20):
            value = zlib.crc32(chunk, value)
    return value


@dataclass(frozen=True)
class Catalogue:
    """One `RECORD` for each of `names`. A record's `shard` is a position in `shards`, a list of file names."""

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
            records.append(other.records.copy())
            records[-1]["shard"] += len(shards)
            shards += other.shards
        order = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
        by_name = np.array(names, object)[order]
        superseded = np.flatnonzero(by_name[:-1] == by_name[1:])
        return Catalogue(names, np.concatenate(records), shards).take(np.delete(order, superseded))

    def rows(self, folder: Path, dim: int) -> Rows:
        return Rows([folder / name for name in self.shards], dim, self.records["shard"], self.records["row"])


def write_catalogue(path: Path, catalogue: Catalogue) -> None:
    names = np.frombuffer("\0".join(catalogue.names).encode(errors="surrogateescape"), np.uint8)
    with written_aside(path) as aside, aside.open("wb") as file:
        np.savez(file, names=names, records=catalogue.records)


def read_catalogue(path: Path, shards: list[str]) -> Catalogue:
    with path.open("rb") as file, np.load(file) as arrays:
        names = arrays["names"].tobytes().decode(errors="surrogateescape").split("\0")
        records = arrays["records"]
    if records.dtype != RECORD or len(records) != len(names) or records["shard"].max() >= len(shards):
        raise ValueError(f"{path.name} does not fit the manifest")
    return Catalogue(names, records, shards)
