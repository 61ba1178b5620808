"""The search for damage that each update makes. It reads every byte, since damage need not change a file's times."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import MODEL_MANIFEST, STORE_MODEL, read_manifest
from landmark_retrieval.models.fingerprint import read_fingerprint, weights_file
from landmark_retrieval.store.catalogue import Catalogue
from landmark_retrieval.store.shards import NO_CHECKSUM, VALUE, are_intact, row_checksums

_READ_BYTES = 1 << 20  # stays in the processor's cache until it is checked


def model_is_intact(store: Path, fingerprint: str | None) -> bool:
    """Whether the store carries the model of that fingerprint, with its weights as they were written."""
    folder = store / STORE_MODEL
    if read_fingerprint(folder) != fingerprint:
        return False
    with suppress(UserError, FileNotFoundError):
        expected = read_manifest(folder / MODEL_MANIFEST, "model", sys.maxsize)["sha256"]  # `load` judges the version
        with weights_file(folder, expected).open("rb") as weights:
            return hashlib.file_digest(weights, "sha256").hexdigest() == expected
    return False


def check_rows(catalogue: Catalogue, folder: Path, dim: int) -> np.ndarray:
    """Which of the catalogue's descriptors are intact. Those of format 1 are given their checksum if they are."""
    records = catalogue.records
    shard_of, row_of, checksums = records["shard"].copy(), records["row"], records["row_checksum"]
    intact = np.zeros(len(records), bool)
    for number, name in enumerate(catalogue.shards):
        photos = np.flatnonzero(shard_of == number)
        photos = photos[np.argsort(row_of[photos], kind="stable")]
        rows = row_of[photos]
        for start, block in _read_blocks(folder / name, dim):
            first, last = rows.searchsorted([start, start + len(block)])
            here, values = photos[first:last], block[rows[first:last] - start]
            intact[here] = are_intact(values, checksums[here])
            gaining = intact[here] & (checksums[here] == NO_CHECKSUM)
            checksums[here[gaining]] = row_checksums(values[gaining])
    return intact


def _read_blocks(shard: Path, dim: int) -> Iterator[tuple[int, np.ndarray]]:
    """The whole rows that a shard still has, as the number of a block's first row and its (n, D) values."""
    block, start = np.empty((max(1, _READ_BYTES // (dim * VALUE.itemsize)), dim), VALUE), 0
    with suppress(FileNotFoundError), shard.open("rb") as file:
        while count := file.readinto(block.data) // block[0].nbytes:
            yield start, block[:count]
            start += count
