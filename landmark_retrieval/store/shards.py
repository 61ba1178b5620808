"""Shards: files of float32 rows that are only ever appended to. No row is read without being checked."""

import mmap
import os
import secrets
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from landmark_retrieval.store.manifest import DATA, DamagedStore, damaged

VALUE = np.dtype("<f4")
NO_CHECKSUM = 1  # in place of the checksum of a row of format 1, which can only be checked for its unit length
_LENGTH_ERROR = 0.02
_BLOCK_BYTES, _MOST_VIEWS = 16 << 20, 16
_FEW_ROWS = 4096
_CLOCK_TICK_NS = 2 * 10**9  # FAT's, the coarsest of any file system


def new_name(suffix: str) -> str:
    """A file name that no other process will choose, and that sorts after the earlier ones."""
    return f"{time.time_ns():016x}-{secrets.token_hex(4)}{suffix}"


def row_count(shard: Path, dim: int) -> int:
    return shard.stat().st_size // (dim * VALUE.itemsize)


def row_checksums(rows: np.ndarray) -> np.ndarray:
    """The XXH3 hash of each of the (n, D) rows."""
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows))


def are_intact(rows: np.ndarray, checksums: np.ndarray) -> np.ndarray:
    """Which of the (n, D) rows are as they were when their `checksums` were taken."""
    has_none = checksums == NO_CHECKSUM
    intact = np.zeros(len(rows), bool) if has_none.all() else row_checksums(rows) == checksums
    if has_none.any():
        with np.errstate(all="ignore"):
            intact |= has_none & (np.abs(np.vecdot(rows, rows) - 1) < _LENGTH_ERROR)
    return intact


class _Shard:
    """One mapped shard, which must hold at least `count` rows."""

    def __init__(self, path: Path, dim: int, count: int) -> None:
        self.path, self._bytes = path, count * dim * VALUE.itemsize
        try:
            with path.open("rb") as file:
                self._status = os.fstat(file.fileno())
                self._require_length()
                self.mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._file = os.dup(file.fileno())
        except FileNotFoundError as error:
            raise self._damaged("is missing") from error
        weakref.finalize(self, os.close, self._file)
        self._values = np.frombuffer(self.mapped, VALUE, count * dim).reshape(count, dim)

    def read(self, rows: slice | np.ndarray, checksums: np.ndarray, mapped: bool = True) -> np.ndarray:
        """The (n, D) values of `rows`. Each is checked once, for as long as the file stays unchanged."""
        passed = self._passed()
        values, unchecked = self._values[rows] if mapped else self._copied(rows), passed[rows] != checksums
        if unchecked.any():
            if not are_intact(values if unchecked.all() else values[unchecked], checksums[unchecked]).all():
                raise self._damaged("holds descriptors that are not as they were written")
            passed[rows] = checksums
        return values

    def span(self, rows: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        """A view from the first of the ascending `rows` to the last. Only `rows` are checked."""
        if (unchecked := self._passed()[rows] != checksums).any():
            self.read(rows[unchecked], checksums[unchecked])
        return self._values[rows[0] : rows[-1] + 1]

    def _copied(self, rows: Any) -> np.ndarray:
        values = np.empty((len(rows), self._values.shape[1]), VALUE)
        for value, offset in zip(values, (rows * self._values.strides[0]).tolist(), strict=True):
            os.preadv(self._file, [value.data], offset)
        return values

    def _passed(self) -> np.ndarray:
        """For each row, the checksum that it has passed in the file as that is now, or 0."""
        with suppress(FileNotFoundError):  # a file that was deleted or replaced stays mapped as it was
            if os.path.samestat(status := self.path.stat(), self._status):
                self._status = status
        self._require_length()  # reading past the end of a mapped file would kill the process
        status = self._status
        if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:  # another write could yet leave the same times
            return np.zeros(len(self._values), np.uint64)
        return _remembered((status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns), self._values.shape)

    def _require_length(self) -> None:
        if self._status.st_size < self._bytes:
            raise self._damaged("is cut short")

    def _damaged(self, how: str) -> DamagedStore:
        return damaged(self.path.parents[1], f"{DATA}/{self.path.name} {how}")


@lru_cache(maxsize=128)
def _remembered(file_version: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Kept for the process, not for one `Rows`, since each call of `search` opens its store anew."""
    return np.zeros(shape[0], np.uint64)


class Records(Protocol):
    """Catalogue records that are indexed as an array of them is."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


class Shards:
    """The shards that some catalogue records lie in. They are mapped at once, and outlive any change to the store.

    Args:
        paths: A record's `shard` is a position in these.
        earlier: Its shards are shared, where they are among `paths`.
    """

    def __init__(
        self, paths: Sequence[Path], dim: int, records: Iterable[np.ndarray], earlier: "Shards | None" = None
    ) -> None:
        counts = np.zeros(len(paths), np.int64)
        for part in records:
            np.maximum.at(counts, np.ascontiguousarray(part["shard"]), part["row"] + 1)
        known = {shard.path: shard for shard in earlier.mapped.values()} if earlier else {}
        self.dim = dim
        self.mapped: dict[int, _Shard] = {
            number: known.get(path) or _Shard(path, dim, count)
            for number, (path, count) in enumerate(zip(paths, counts.tolist(), strict=True))
            if count or path in known
        }

    def read(self, records: np.ndarray, mapped: bool) -> np.ndarray:
        """The descriptor of each record."""
        shard, row, checksums = (records[key].ravel() for key in ("shard", "row", "row_checksum"))
        if len(numbers := np.unique(shard)) == 1:
            values = self.mapped[numbers[0]].read(row, checksums, mapped)
        else:
            values = np.empty((len(row), self.dim), VALUE)
            for number in numbers:
                own = shard == number
                values[own] = self.mapped[number].read(row[own], checksums[own], mapped)
        return values.reshape(*records.shape, self.dim)

    def release(self) -> None:
        """Hand the pages that were read back to the system's cache. Arrays that lie in them stay valid."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for shard in self.mapped.values():
                shard.mapped.madvise(mmap.MADV_DONTNEED)


class Rows:
    """A read-only (N, D) float32 array: the descriptors of N catalogue records.

    Index it as a NumPy array, or pass it to `np.asarray`. Only the rows asked for are read, and a damaged one is
    refused.
    """

    dtype, ndim = VALUE, 2

    def __init__(self, shards: Shards, records: Records) -> None:
        self.shape = len(records), shards.dim
        self._shards, self._records = shards, records

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return self[index[0]][(..., *index[1:])]
        records = self._records[index]
        if isinstance(index, slice) and len(records) and not len(_breaks(records)):
            shard, first = self._shards.mapped[records[0]["shard"]], records[0]["row"]
            return shard.read(slice(first, first + len(records)), records["row_checksum"])
        # Through the map, a row brings many pages around it into the process, and a server would seem to grow.
        is_few = not isinstance(index, slice) and records.size <= _FEW_ROWS
        return self._shards.read(records, mapped=not (is_few and hasattr(os, "preadv")))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)

    def blocks(self, keep_mapped: bool = False) -> Iterator[np.ndarray]:
        """All rows in order, some megabytes at a time.

        Each block's pages then go back to the system's cache, though the block stays valid. With `keep_mapped`
        they count as this process's until the system wants them, and the next pass is several times faster.
        """
        step = max(1, _BLOCK_BYTES // (self.shape[1] * VALUE.itemsize))
        for start in range(0, len(self), step):
            stop = min(start + step, len(self))
            breaks = start + _breaks(self._records[start:stop])
            # A few views cost less than one copy.
            edges = [start, *breaks, stop] if len(breaks) <= _MOST_VIEWS else [start, stop]
            yield from (self[first:last] for first, last in pairwise(edges))
            if not keep_mapped:
                self._shards.release()


def _breaks(records: np.ndarray) -> np.ndarray:
    """The records whose rows do not lie right behind the one before."""
    shard, row = records["shard"], records["row"]
    return 1 + np.flatnonzero((shard[1:] != shard[:-1]) | (row[1:] - row[:-1] != 1))
