"""A million photos' names, without a Python object for each."""

import os
from collections.abc import Iterable

import numpy as np


def pack(names: Iterable[str]) -> bytes:
    """The names, each ended by a zero byte."""
    return os.fsencode("\0".join([*names, ""]))


class PackedNames:
    """What `pack` gave, by index. In a list, reference counts would make every forked loader worker copy it all."""

    def __init__(self, packed: bytes) -> None:
        self.packed = packed
        self._starts = np.append(0, np.flatnonzero(np.frombuffer(packed, np.uint8) == 0) + 1)

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.packed[self._starts[:-1][index] : self._starts[1:][index] - 1])
