"""A store that is opened once, searched and changed from many threads, and follows what other processes commit."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from landmark_retrieval import progress
from landmark_retrieval.config import Runtime
from landmark_retrieval.data.photos.reading import Box, listed
from landmark_retrieval.data.photos.selection import find_photos
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import STORE_MANIFEST, PathLike
from landmark_retrieval.live.exact_scan import ExactScan
from landmark_retrieval.live.shared_describer import SharedDescriber
from landmark_retrieval.live.shared_search import SharedSearch
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, path_of
from landmark_retrieval.ranking.compressed_index import CompressedIndex, read_index
from landmark_retrieval.ranking.index_files import listing_path
from landmark_retrieval.ranking.index_upkeep import keep_index_up
from landmark_retrieval.ranking.matches import Found
from landmark_retrieval.ranking.queries import list_queries
from landmark_retrieval.ranking.reranking import choose_rerank
from landmark_retrieval.ranking.searcher import Searcher, as_found
from landmark_retrieval.ranking.store_describer import describer_of
from landmark_retrieval.store.edits import add_photos, remove_photos
from landmark_retrieval.store.reader import Store, open_store
from landmark_retrieval.store.writer import Update

_WORTH_AN_INDEX = 20_000_000  # values; an exact search of them takes some milliseconds


class _Revision(NamedTuple):
    """`stamp` is the text of the store's manifest and of its index's listing, from before they were opened."""

    stamp: tuple[bytes, bytes]
    compressed: CompressedIndex | None
    searcher: Searcher


class LiveStore:
    """A store with its model loaded. Each search sees the latest commit of any process, and all of it or none.

    Args:
        store: A store made by `extract`.
        root: Where the store's photos are now, if they have moved.
        model: For a store that was made with your own network: that network.
    """

    def __init__(
        self,
        store: StoreSource,
        root: PathLike | None = None,
        model: ModelSource | None = None,
        runtime: Runtime = Runtime(),
    ) -> None:
        self.path, self._root = path_of(store).absolute(), None if root is None else Path(root).resolve()
        opened = open_store(self.path)
        self._describer = SharedDescriber(describer_of(opened, runtime, model))
        self._search, self._upkeep = SharedSearch(runtime.device), ThreadPoolExecutor(1)
        self._refreshing, self._writing, self._closed = threading.Lock(), threading.Lock(), False
        self._revision = self._next_revision(opened, None)
        if self._revision.compressed is None and len(opened) * opened.manifest.dim > _WORTH_AN_INDEX:
            progress.say(f"Each search reads all {len(opened):,} descriptors. `index` would make it faster.")

    def search(
        self,
        photos: Any,
        *,
        top: int = 10,
        min_confidence: float = 0.0,
        box: Box | None = None,
        rerank: str | None = None,
        rerank_options: Mapping[str, Any] | None = None,
        exact: bool = False,
    ) -> Found:
        """As `search`. A query is a path, a file's bytes, an image, pixels, a descriptor, or another store."""
        searcher, reranking = self.searcher(), choose_rerank(rerank, rerank_options, None)
        queries = list_queries(photos.snapshot() if isinstance(photos, LiveStore) else photos, searcher.store, box)
        return as_found(searcher.answer(queries, top, reranking, exact, min_confidence), min_confidence)

    def add(self, photos: PathLike | Sequence[PathLike]) -> Update:
        """Add photos, or describe changed ones again, in one commit. Give files, folders or a list file."""
        given: list[Any] = listed(photos)
        if not all(isinstance(photo, str | Path) for photo in given):
            raise UserError("A store knows its photos by their files. Save the photo, and add its path.")
        with self._writing:
            now = self.searcher()
            folder, names = find_photos(given, last_root=now.root)
            update = add_photos(now.store, folder, names, lambda: self._describer, now.root)
            self._upkeep.submit(self._keep_index_up)
        return update

    def remove(self, photos: PathLike | Sequence[PathLike]) -> list[str]:
        """Take out photos or folders, by name or by path, in one commit. Return their names. No file is deleted."""
        with self._writing:
            now = self.searcher()
            removed = remove_photos(now.store, photos, now.root)
            self._upkeep.submit(self._keep_index_up)
        return removed

    def snapshot(self) -> Store:
        """The store as it is now, which later commits do not change."""
        return self.searcher().store

    @property
    def names(self) -> list[str]:
        """The photos' sorted names, as they are now."""
        return self.snapshot().names

    def searcher(self) -> Searcher:
        """The steps of `search`, on the store as it is now."""
        if self._closed:
            raise UserError(f"The live store {self.path} has been closed.")
        if _stamp(self._revision.searcher.store) != self._revision.stamp:
            with self._refreshing:
                if _stamp((last := self._revision).searcher.store) != last.stamp:
                    self._revision = self._next_revision(last.searcher.store, last.compressed)
        return self._revision.searcher

    def close(self) -> None:
        """Wait for writes and for the upkeep of the index, and end the threads."""
        with self._writing:
            self._closed = True
        self._upkeep.shutdown()
        self._describer.close()
        self._search.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.snapshot())

    def __contains__(self, name: str) -> bool:
        return self.snapshot().position(name) is not None

    def __repr__(self) -> str:
        return f"<LiveStore {self.path}>"

    def _next_revision(self, earlier: Store, earlier_index: CompressedIndex | None) -> _Revision:
        stamp, store = _stamp(earlier), earlier.latest()
        try:
            index = read_index(store, earlier_index)
        except UserError as error:
            progress.say(f"{error} Until then, searches are exact.")
            index = None
        nearest = partial(self._search.nearest, ExactScan(store), index)
        return _Revision(stamp, index, Searcher(store, self._describer, self._root or store.root, nearest))

    def _keep_index_up(self) -> None:
        """In the background, since building a segment takes seconds and search is right without it."""
        try:
            keep_index_up(self._revision.searcher.store.latest())
        except Exception as error:  # no caller is there to receive it
            progress.say(f"The index of {self.path} could not be brought up to date: {error}")


def _stamp(store: Store) -> tuple[bytes, bytes]:
    """Their text, since two commits within a tick of the clock could leave the same times."""
    return _content(store.path / STORE_MANIFEST), _content(listing_path(store))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
