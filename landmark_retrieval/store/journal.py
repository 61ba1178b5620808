"""A new shard and its journal, which lists the rows that are safely on disk. A killed run is resumed from it."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from landmark_retrieval.store.catalogue import RECORD, UNNUMBERED, Catalogue, Stamp
from landmark_retrieval.store.shards import NO_CHECKSUM, VALUE, new_name, row_checksums

# The most written work that a kill can cost.
_SECONDS, _BYTES = 1.0, 64 << 20


class Entry(NamedTuple):
    """What the catalogue will say of one described photo, besides where its descriptor lies and its checksum."""

    name: str
    size: tuple[int, int]
    stamp: Stamp
    checksum: int
    precision: str
    turns: int = 0


def write_shard(folder: Path, described: Iterable[tuple[Entry, np.ndarray]]) -> None:
    """Append each descriptor to a new shard in `folder`."""
    path = folder / new_name(".f32")
    entries: list[tuple] = []
    with path.open("xb") as shard, path.with_suffix(".journal").open("xb") as journal:
        due = time.monotonic() + _SECONDS
        try:
            for entry, descriptor in described:
                row = np.ascontiguousarray(descriptor, VALUE)
                shard.write(row.data)
                entries.append((*entry, row_checksums(row[None]).item()))
                if time.monotonic() > due or len(entries) * row.nbytes > _BYTES:
                    batch, entries, due = entries, [], time.monotonic() + _SECONDS
                    _checkpoint(shard, journal, batch)
        finally:
            if entries:
                _checkpoint(shard, journal, entries)


def _checkpoint(shard: IO[bytes], journal: IO[bytes], entries: list[tuple]) -> None:
    """Rows reach the disk before the line that vouches for them."""
    shard.flush()
    os.fsync(shard.fileno())
    text = json.dumps(entries).encode()
    journal.write(b"%s %s\n" % (xxh3_64_hexdigest(text).encode(), text))
    journal.flush()


def read_journals(folder: Path, committed: Sequence[str]) -> Iterator[Catalogue]:
    """The photos of each shard that is not yet among the `committed`, oldest first."""
    for path in sorted(folder.glob("*.journal")):
        shard = path.with_suffix(".f32")
        if shard.name in committed or not shard.exists():
            continue
        names: list[str] = []
        records = []
        with path.open("rb") as journal:
            for line in journal:
                try:
                    entries = _parse(line.rstrip(b"\n"))
                    rows = [(0, row, *entry[1:], UNNUMBERED) for row, entry in enumerate(entries, len(names))]
                    records.append(np.array(rows, RECORD))
                except ValueError:  # torn by a kill or a full disk, or damaged: later lines' rows cannot be counted
                    break
                names += [entry[0] for entry in entries]
        if names:
            yield Catalogue(names, np.concatenate(records), [shard.name])


def _parse(line: bytes) -> list[list]:
    if line.startswith(b"["):  # format 1
        return [[*entry, 0, NO_CHECKSUM] for entry in json.loads(line)]
    checksum, _, text = line.partition(b" ")
    if checksum != xxh3_64_hexdigest(text).encode():
        raise ValueError("the line fails its checksum")
    return json.loads(text)
