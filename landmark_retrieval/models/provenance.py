"""Which photos a model was trained on. Its history knows them by content, so a renamed copy is known too."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.files import PathLike
from landmark_retrieval.threads import cores, threaded_map

UNREADABLE = 0
_MOST_HASHES = 20_000  # 213 kB of `model.json`


def content_hash(path: PathLike) -> int:
    """The first 64 bits of a file's SHA-256, or `UNREADABLE`."""
    try:
        with Path(path).open("rb") as file:
            return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
    except OSError:
        return UNREADABLE


def content_hashes(paths: Iterable[PathLike]) -> Iterator[int]:
    return threaded_map(content_hash, paths, cores(), 4 * cores())


def pack_hashes(hashes: np.ndarray) -> str:
    """The `photo_hashes` of a run. Of very many, the lowest are kept: a fair sample, whatever the photos' order."""
    lowest = np.unique(hashes[hashes != UNREADABLE])[:_MOST_HASHES]
    return base64.b64encode(lowest.astype(">u8").tobytes()).decode()


def training_runs(history: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The record of each run that a model's weights went through, the latest first."""
    run = history.get("train")
    while run:
        yield run
        run = run.get("earlier")


def trained_on(history: Mapping[str, Any], paths: Iterable[PathLike]) -> list[bool]:
    """For each photo file, whether it was in the training data of the model that has this `history`.

    Held-out photos were not. A run on more than 20,000 photos knows only a sample of them, and a run of
    release 0.2.0 or earlier knows none.
    """
    packed = b"".join(base64.b64decode(run.get("photo_hashes", "")) for run in training_runs(history))
    known = set(np.frombuffer(packed, ">u8").tolist())
    return [each in known for each in content_hashes(paths)] if known else [False for _ in paths]
