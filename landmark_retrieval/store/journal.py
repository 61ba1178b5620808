"""A new shard and its journal, which lists the rows that are safely on disk. A killed run is resumed from it."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from landmark_retrieval.store.catalogue import RECORD, Catalogue, Stamp
from landmark_retrieval.store.shards import VALUE, new_name

# The most work that a kill can cost.
_SECONDS, _BYTES = 1.0, 64 << 20


class Entry(NamedTuple):
    """What the catalogue will say of one described photo."""

    name: str
    size: tuple[int, int]
    stamp: Stamp
    checksum: int
    precision: str


def write_shard(folder: Path, described: Iterable[tuple[Entry, np.ndarray]]) -> None:
    """Append each descriptor to a new shard in `folder`."""
    path = folder / new_name(".f32")
    entries: list[Entry] = []
    with path.open("xb") as shard, path.with_suffix(".journal").open("xb") as journal:
        due = time.monotonic() + _SECONDS
        try:
            for entry, descriptor in described:
                shard.write(descriptor.astype(VALUE).tobytes())
                entries.append(entry)
                if time.monotonic() > due or len(entries) * descriptor.nbytes > _BYTES:
                    batch, entries, due = entries, [], time.monotonic() + _SECONDS
                    _checkpoint(shard, journal, batch)
        finally:
            if entries:
                _checkpoint(shard, journal, entries)


def _checkpoint(shard: IO[bytes], journal: IO[bytes], entries: list[Entry]) -> None:
    """Rows reach the disk before the line that vouches for them."""
    shard.flush()
    os.fsync(shard.fileno())
    journal.write(json.dumps(entries).encode() + b"\n")
    journal.flush()


def read_journals(folder: Path, committed: list[str]) -> Iterator[Catalogue]:
    """The photos of each shard that is not yet among the `committed`, oldest first."""
    for path in sorted(folder.glob("*.journal")):
        shard = path.with_suffix(".f32")
        if shard.name in committed or not shard.exists():
            continue
        names: list[str] = []
        records = []
        for entries in _whole_lines(path):
            rows = [(0, row, *entry[1:]) for row, entry in enumerate(entries, len(names))]
            records.append(np.array(rows, RECORD))
            names += [entry[0] for entry in entries]
        if names:
            yield Catalogue(names, np.concatenate(records), [shard.name])


def _whole_lines(path: Path) -> Iterator[list]:
    with path.open("rb") as journal:
        for line in journal:
            try:
                yield json.loads(line)
            except ValueError:  # torn by a kill or a full disk
                return
