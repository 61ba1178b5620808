"""Building a store's index, and keeping it fast as the store changes. Search is right without any upkeep.

New photos get a segment of their own, trained and tuned on them, so they need not resemble the earlier ones. A segment
is built again with all that follow it once a quarter of its size has changed. So a store has few segments, and over
time the work is in proportion to the change.
"""

from contextlib import ExitStack

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import NewerFormat, locked
from landmark_retrieval.ranking import index_files
from landmark_retrieval.ranking.index_files import SegmentFile
from landmark_retrieval.ranking.index_segment import build_segment
from landmark_retrieval.store.reader import Store

_LEAST_CHANGES, _LEAST_CHANGED_SHARE = 1024, 1 / 4
_WAIT_SECONDS = 600
_BUSY = "Another process is indexing the store {}. Run again after it."


def build_index(store: Store) -> SegmentFile:
    """Index the store's latest revision as one segment, in place of any earlier index."""
    with locked(index_files.index_folder(store), _BUSY.format(store.path), _WAIT_SECONDS):
        return _rebuild(store.latest(), [])[0]


def keep_index_up(store: Store, repair: bool = False) -> None:
    """If the store has an index, do what its changes call for. With `repair`, read it all in search of damage."""
    if not index_files.was_indexed(store) or _segments_to_keep(store, repair) is None:
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(index_files.index_folder(store), _BUSY.format(store.path)))
        except UserError:
            return  # what the other process leaves undone falls to the next writer
        if (kept := _segments_to_keep(store := store.latest(), repair)) is not None:
            _rebuild(store, kept)


def _segments_to_keep(store: Store, repair: bool) -> list[SegmentFile] | None:
    """The leading segments that are still good, or None if there is nothing to build."""
    try:
        files = index_files.read_listing(store)
        for file in files if repair else []:
            index_files.check_segment(store, file)
    except NewerFormat:
        return None
    except UserError:
        return []
    if not files:
        return []
    held, start = store.holds_serial(), 0
    for at, file in enumerate(files):
        changes = file.photos - np.count_nonzero(held[start : file.end]) + np.count_nonzero(held[file.end :])
        if changes >= max(_LEAST_CHANGES, _LEAST_CHANGED_SHARE * file.photos):
            return files[:at]
        start = file.end
    return files if np.count_nonzero(held[start:]) >= _LEAST_CHANGES else None


def _rebuild(store: Store, kept: list[SegmentFile]) -> list[SegmentFile]:
    """Make the index the `kept` segments, and one more of all the photos that come after them."""
    start = kept[-1].end if kept else 0
    if len(serials := start + np.flatnonzero(store.holds_serial()[start:])):
        segment = build_segment(store, np.sort(store.amended.positions_of(serials)))
        kept = [*kept, index_files.write_segment(store, segment)]
    index_files.write_listing(store, kept)
    return kept
