"""Shards: files of float32 rows that are only ever appended to, and several of them read as one array."""

import mmap
import secrets
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

VALUE = np.dtype("<f4")
_BLOCK_BYTES, _MOST_VIEWS = 16 << 20, 16


def new_name(suffix: str) -> str:
    """A file name that no other process will choose, and that sorts after the earlier ones."""
    return f"{time.time_ns():016x}-{secrets.token_hex(4)}{suffix}"


def row_count(shard: Path, dim: int) -> int:
    return shard.stat().st_size // (dim * VALUE.itemsize)


class Rows:
    """A read-only (N, D) float32 array whose row i is row `row[i]` of `shards[shard[i]]`.

    Index it as a NumPy array, or pass it to `np.asarray`. Only the rows asked for are read. The shards are
    mapped at once, so the rows outlive any later change to the store.
    """

    dtype, ndim = VALUE, 2

    def __init__(self, shards: Sequence[Path], dim: int, shard: np.ndarray, row: np.ndarray) -> None:
        self.shape, self._shard, self._row = (len(row), dim), shard, row
        # The rows that do not lie right behind the one before.
        self._breaks = 1 + np.flatnonzero((np.diff(shard) != 0) | (np.diff(row) != 1))
        needed = np.zeros(len(shards), np.int64)
        np.maximum.at(needed, shard.copy(), row + 1)
        self._maps, self._arrays = [], []
        for path, least in zip(shards, needed, strict=True):
            with path.open("rb") as file:
                self._maps.append(mapped := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            count = len(mapped) // (dim * VALUE.itemsize)
            if count < least:
                raise ValueError(f"{path.name} is cut short")
            self._arrays.append(np.frombuffer(mapped, VALUE, count * dim).reshape(count, dim))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return self[index[0]][(..., *index[1:])]
        shard, row = self._shard[index], self._row[index]
        is_range = isinstance(index, slice) and index.step is None and len(row) > 0
        if is_range and not len(self._breaks_within(*index.indices(len(self))[:2])):
            return self._arrays[shard[0]][row[0] : row[-1] + 1]
        if len(self._arrays) == 1:
            return self._arrays[0][row]
        values = np.empty((*row.shape, self.shape[1]), VALUE)
        for number in np.unique(shard):
            values[shard == number] = self._arrays[number][row[shard == number]]
        return values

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
            breaks = self._breaks_within(start, stop)
            # A few views cost less than one copy.
            edges = [start, *breaks, stop] if len(breaks) <= _MOST_VIEWS else [start, stop]
            yield from (self[first:last] for first, last in pairwise(edges))
            if not keep_mapped and hasattr(mmap, "MADV_DONTNEED"):
                for mapped in self._maps:
                    mapped.madvise(mmap.MADV_DONTNEED)

    def _breaks_within(self, start: int, stop: int) -> np.ndarray:
        first, last = self._breaks.searchsorted([start + 1, stop])
        return self._breaks[first:last]
