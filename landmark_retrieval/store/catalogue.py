"""The catalogue: for each photo, where its descriptor lies and which file it was computed from."""

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
from xxhash import xxh3_64

from landmark_retrieval.files import written_aside
from landmark_retrieval.store.manifest import DATA, Manifest, damaged
from landmark_retrieval.store.shards import NO_CHECKSUM, Rows

_FIELDS_OF_FORMAT_1 = [
    ("shard", "<i4"),
    ("row", "<i8"),
    ("size", "<i4", 2),
    ("stamp", "<i8", 3),
    ("checksum", "<i8"),
    ("precision", "S8"),
]
RECORD = np.dtype([*_FIELDS_OF_FORMAT_1, ("turns", "<i4"), ("row_checksum", "<u8")])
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
        shards = [folder / name for name in self.shards]
        return Rows(shards, dim, self.records["shard"], self.records["row"], self.records["row_checksum"])


def write_catalogue(path: Path, catalogue: Catalogue) -> str:
    """Return the file's checksum, for the manifest."""
    names = np.frombuffer("\0".join(catalogue.names).encode(errors="surrogateescape"), np.uint8)
    with written_aside(path) as aside, aside.open("w+b") as file:
        np.savez(file, names=names, records=catalogue.records)
        return _file_checksum(file)


def read_catalogue(store: Path, manifest: Manifest) -> Catalogue:
    """The catalogue that the manifest names; an empty one if no run has finished."""
    if manifest.catalogue is None:
        return Catalogue()
    name = f"{DATA}/{manifest.catalogue}"
    try:
        file = (store / name).open("rb")
    except FileNotFoundError as error:
        raise damaged(store, f"its catalogue {name} is missing") from error
    with file:
        if manifest.catalogue_checksum is not None and _file_checksum(file) != manifest.catalogue_checksum:
            raise damaged(store, f"its catalogue {name} fails its checksum")
        try:
            return _parse(file, list(manifest.shards))
        except MemoryError:
            raise
        except Exception as error:  # format 1 has only its zip's checks, and a damaged zip raises many kinds
            raise damaged(store, f"its catalogue {name} cannot be read ({error})") from error


def _parse(file: IO[bytes], shards: list[str]) -> Catalogue:
    with np.load(file) as arrays:
        names = arrays["names"].tobytes().decode(errors="surrogateescape").split("\0")
        records = arrays["records"]
    if records.dtype == np.dtype(_FIELDS_OF_FORMAT_1):
        widened = np.zeros(len(records), [("old", f"V{records.itemsize}"), *RECORD.descr[len(_FIELDS_OF_FORMAT_1) :]])
        widened["old"], widened["row_checksum"] = records.view(widened["old"].dtype), NO_CHECKSUM
        records = widened.view(RECORD)
    if records.dtype != RECORD or len(records) != len(names) or records["shard"].max() >= len(shards):
        raise ValueError("it does not fit the manifest")
    return Catalogue(names, records, shards)


def _file_checksum(file: IO[bytes]) -> str:
    """The XXH3 hash of a whole file, which is left at its start."""
    file.seek(0)
    digest = xxh3_64()
    while chunk := file.read(1 << 18):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()
