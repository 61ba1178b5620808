"""What may be asked of a store: photos of any kind, descriptors, or the photos of a store."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from landmark_retrieval.data.photos.listing import list_photos, read_list
from landmark_retrieval.data.photos.reading import Box, Photo, listed
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import STORE_MANIFEST
from landmark_retrieval.ranking.photo_identity import require_one_model
from landmark_retrieval.store.reader import Store, open_store
from landmark_retrieval.store.shards import Rows

_LENGTH_ERROR = 0.01


class Query(NamedTuple):
    """A photo that is yet to be described, or a unit (D,) descriptor, with its photo if that is known.

    One that was only `found` in a folder is skipped if it cannot be read; one asked for by name is an error.
    """

    name: str
    photo: Photo | None
    descriptor: np.ndarray | None = None
    found: bool = False


def list_queries(given: Any, store: Store, box: Box | None = None) -> list[Query]:
    """The queries for `store` in one or several photos, folders, lists of paths, descriptors, stores or `Query`s."""
    if box is not None and (len(box) != 4 or not all(map(math.isfinite, box))):
        raise UserError("--box takes four numbers: x1 y1 x2 y2.")
    is_one = isinstance(given, Query | Store | Rows | bytes | bytearray | memoryview)
    queries = [query for each in ([given] if is_one else listed(given)) for query in _queries(each, store)]
    queries = [query._replace(name=query.name or f"query {number}") for number, query in enumerate(queries)]
    if box is None:
        return queries
    if len(queries) != 1:
        raise UserError(f"--box belongs to one query, but there are {len(queries):,}.")
    if queries[0].photo is None:
        raise UserError("--box needs a photo as the query, not a descriptor.")
    return [Query(queries[0].name, replace(queries[0].photo, box=box))]


def _queries(given: Any, store: Store) -> Iterator[Query]:
    """Those that have no name of their own are left without one."""
    if isinstance(given, Query):
        yield given
    elif isinstance(given, Store):
        require_one_model(given, store)
        rows = (row for block in given.blocks() for row in block)
        for name, row in zip(given.names, rows, strict=True):
            yield Query(name, Photo(given.root / name, as_stored=given.as_stored), row)
    elif (descriptors := _as_descriptors(given, store.manifest.dim)) is not None:
        yield from (Query("", None, row) for row in descriptors)
    else:
        photo = given if isinstance(given, Photo) else Photo(given, as_stored=store.as_stored)
        yield from _at_path(photo, store) if isinstance(photo.source, str | Path) else [Query("", photo)]


def _at_path(photo: Photo, store: Store) -> Iterator[Query]:
    assert isinstance(photo.source, str | Path)
    path = Path(as_on_disk(photo.source))
    if path.is_dir() and (path / STORE_MANIFEST).is_file():
        yield from _queries(open_store(path), store)
    elif path.is_dir():
        yield from (
            Query(str(path / name), replace(photo, source=path / name), found=True) for name in list_photos(path)
        )
    elif path.suffix.lower() == ".txt":
        yield from (Query(line, replace(photo, source=line)) for line in read_list(path, path.parent))
    else:
        yield Query(str(photo.source), photo)


def _as_descriptors(given: Any, dim: int) -> np.ndarray | None:
    """The (N, D) unit rows of an array or tensor that holds descriptors, not pixels.

    A grey photo is a matrix of floats too. But its values lie from 0 to 1, and its rows are not of unit length.
    """
    if isinstance(given, torch.Tensor) and given.is_floating_point() and given.ndim < 3:
        given = given.detach().cpu().float().numpy()
    if not isinstance(given, np.ndarray | Rows) or given.dtype.kind != "f" or given.ndim not in (1, 2):
        return None
    rows = np.atleast_2d(np.asarray(given, np.float32))
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if given.ndim == 2 and not np.allclose(lengths, 1, atol=_LENGTH_ERROR):
        if rows.shape[1] != dim:
            return None
        if rows.min() >= 0 and rows.max() <= 1:
            raise UserError(
                f"An array of shape {rows.shape} could be a grey photo or descriptors. "
                "Give a photo as lr.Photo(array), or descriptors with rows of unit length."
            )
    if rows.shape[1] != dim:
        raise UserError(f"These descriptors have {rows.shape[1]:,} values, but the store's model gives {dim:,}.")
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise UserError("A descriptor among the queries is all zeros, or holds NaN or infinity.")
    return rows / lengths
