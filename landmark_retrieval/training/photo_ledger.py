"""The content of the photos that a run has used, so that it notices when they change under the same names."""

from collections.abc import Callable, Iterable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from landmark_retrieval import distributed, progress
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import written_aside
from landmark_retrieval.models.provenance import UNREADABLE, content_hashes
from landmark_retrieval.training.input_files import stamp

_ENTRY = np.dtype([("photo", "<i8"), ("stamp", "<u4"), ("hash", "<u8")])


class PhotoLedger:
    """A stamp and a content hash for each photo that was entered. Processes share the reading; all get the whole.

    Photos are entered as a run comes to them, so a short run on a million photos does not read them all.
    """

    def __init__(self, count: int, path: Callable[[int], Path]) -> None:
        self._path = path
        self._entries = np.zeros(count, _ENTRY)
        self._entered = np.zeros(count, bool)

    @property
    def entries(self) -> np.ndarray:
        """A record of `photo`, `stamp` and `hash` for each photo that was entered."""
        return self._entries[self._entered]

    def enter(self, photos: np.ndarray) -> None:
        """Record the ones of `photos` that are new to the ledger, or could not be opened before."""
        self._put(self._look_at(np.unique(photos[self._entries["hash"][photos] == UNREADABLE])))

    def changed(self) -> np.ndarray:
        """The entries, as they were made, of the photos whose content is now another."""
        before = self.entries
        now = self._look_at(before["photo"])
        same = now["hash"] == before["hash"]
        self._put(now[same])  # their new stamps spare reading them next time
        return before[~same]

    def save(self, file: Path) -> None:
        with written_aside(file) as aside, aside.open("wb") as stream:
            np.savez(stream, entries=self.entries)

    def load(self, file: Path) -> None:
        try:
            with np.load(file) as archive:
                self._put(archive["entries"])
        except (BadZipFile, EOFError, IndexError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{file} is damaged ({error}). Restore it, or delete it if you know that no photo has changed."
            ) from error

    def _put(self, entries: np.ndarray) -> None:
        self._entries[entries["photo"]] = entries
        self._entered[entries["photo"]] = True

    def _look_at(self, photos: np.ndarray) -> np.ndarray:
        """The present entries of `photos`. Only files with a new stamp are read."""
        own = photos[distributed.share(range(len(photos)))]
        entries = self._entries[own]
        entries["photo"] = own
        stamps = np.fromiter(map(stamp, self._paths(own, "Checking the photos")), np.uint32, len(own))
        stale = (stamps != entries["stamp"]) | (entries["hash"] == UNREADABLE)
        hashes = content_hashes(self._paths(own[stale], "Hashing the photos"))
        entries["stamp"], entries["hash"][stale] = stamps, np.fromiter(hashes, np.uint64)
        return np.concatenate(distributed.gather(entries))

    def _paths(self, photos: np.ndarray, title: str) -> Iterable[Path]:
        with progress.bar(title, len(photos)) as advance:
            for photo in photos:
                yield self._path(photo)
                advance(1)
