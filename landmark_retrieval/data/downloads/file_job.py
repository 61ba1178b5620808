"""Bringing one published file into a folder, so that a run killed at any moment can be run again.

A file is fetched, checked and unpacked in a work folder, and only then moved into place. An archive leaves
a receipt of the files it gave, which lets a rerun find what is missing without the archive.
"""

import re
import shutil
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from filelock import FileLock

from landmark_retrieval import progress
from landmark_retrieval.data.downloads import archives, hand_copies
from landmark_retrieval.data.downloads.archives import BadFileError
from landmark_retrieval.data.downloads.data_set import Source
from landmark_retrieval.data.downloads.transfer import Transfer
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import read_manifest, read_text, write_manifest

_WORK = ".downloads"
_RECEIPT = "download receipt", 1


class UnavailableError(UserError):
    """No copy or address gave the file. The two arguments are what went wrong, and the remedy."""

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclass
class FileJob:
    """`run` does it all. The archives of an edition are each `stage`d first, and only then each `commit`ted.

    Attributes:
        keep: Picks the members of an archive to unpack, by name.
        advance: Moves the progress bar on, by 1 in all.
        other_editions: The names of files that must not be taken for this one.
    """

    source: Source
    directory: Path
    stop: Event
    keep: Callable[[str], bool] | None = None
    advance: Callable[[float], object] = lambda _: None
    other_editions: Collection[str] = ()

    def __post_init__(self) -> None:
        self._place = self.directory / self.source.name
        self._work = self.directory / _WORK / self.source.name
        self._receipt, self._staged = self._work / "receipt.json", self._work / "unpacked"
        self._fetched = self._work / "fetched"  # outlives a run that stopped before its files were in place
        self._shown = 0.0

    def run(self) -> bool:
        """Return whether there was anything to do."""
        self._go_on()
        with work_lock(self.directory, self.source.name):
            try:
                if needed := self.stage():
                    self.commit()
                return needed
            finally:
                self.unstage()
                self.show(1)

    def stage(self) -> bool:
        """Get the files ready beside their place, from a copy or else an address. False if they are in place."""
        self._go_on()
        with _saving(self.source.name, self.directory):
            if self._is_done():
                return False
            md5, faults = self._published_md5(), []
            copies = self.copies()
            for origin in copies or self.source.urls:
                try:
                    if isinstance(origin, Path):
                        self._stage_copy(origin, md5)
                    else:
                        self._stage_download(origin, md5)
                except BadFileError as error:
                    faults.append(f"{origin} {error}.")
                    continue
                self._sizes = archives.file_sizes(self._staged)
                archives.refuse_clashes(self._staged, self._place.parent, self._sizes)
                return True
        raise UnavailableError("\n".join(faults) or "Some photos are missing.", self._remedy(bool(copies)))

    def commit(self) -> None:
        """Move what was staged into place."""
        with _saving(self.source.name, self.directory):
            for name in self._sizes:
                if not (target := self._place.parent / name).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    (self._staged / name).replace(target)
            if self.source.is_archive:
                write_manifest(self._receipt, *_RECEIPT, {"whole": self.keep is None, "sizes": self._sizes})
            self._fetched.unlink(missing_ok=True)
            shutil.rmtree(self._work / "transfers", ignore_errors=True)

    def unstage(self) -> None:
        shutil.rmtree(self._staged, ignore_errors=True)

    def forget(self) -> None:
        """Delete the receipt, and whatever was fetched but not used."""
        shutil.rmtree(self._work, ignore_errors=True)

    def copies(self) -> list[Path]:
        return hand_copies.find_copies(self.source, self._place.parent)

    def is_begun(self) -> bool:
        """Whether the folder still has any file that this archive gave."""
        names = read_manifest(self._receipt, *_RECEIPT)["sizes"] if self._receipt.exists() else ()
        return any((self._place.parent / name).exists() for name in names)

    def _is_done(self) -> bool:
        if not self.source.is_archive:
            try:
                archives.check_file(self._place)
            except FileNotFoundError:
                return False
            except BadFileError as error:
                raise UserError(f"{self._place} {error}. {self._remedy(had_copies=True)}") from error
            return True
        if not self._receipt.exists():
            return False
        receipt = read_manifest(self._receipt, *_RECEIPT)
        if self.keep is None and not receipt["whole"]:
            return False
        try:
            return all((self._place.parent / name).stat().st_size == size for name, size in receipt["sizes"].items())
        except FileNotFoundError:
            return False

    def show(self, share: float) -> None:
        self.advance(share - self._shown)
        self._shown = share

    def _stage_copy(self, copy: Path, md5: str | None) -> None:
        progress.say(f"Taking {self.source.name} from {copy}")
        if not hand_copies.is_zip(copy):
            self._stage_file(copy, md5)
            return
        places = hand_copies.places_in_zip(self.source, copy)
        self.unstage()
        if self.source.loose:
            archives.unpack_zip(copy, places, self._staged, self._wanted)
            return
        unzipped = self._work / "unzipped"
        try:
            archives.unpack_zip(copy, places, unzipped, lambda _: True)
            self._stage_file(unzipped / self._place.name, md5)
        finally:
            shutil.rmtree(unzipped, ignore_errors=True)

    def _stage_download(self, url: str, md5: str | None, second_try: bool = False) -> None:
        folder, checksummed = self._work / "transfers", self.source.is_archive
        transfer = Transfer(url, folder, checksummed, self.other_editions, self.stop, self.show)
        if left_over := self._fetched.exists():
            progress.say(f"Taking {self.source.name} from the last run")
        else:
            progress.say(f"Fetching {url}")
            transfer.run().replace(self._fetched)
        try:
            self._stage_file(self._fetched, md5)
        except BadFileError:
            self._fetched.unlink()
            if second_try or not (transfer.resumed or left_over):
                raise
            self._stage_download(url, md5, second_try=True)  # it may have changed between two pieces

    def _stage_file(self, file: Path, md5: str | None) -> None:
        archives.check_file(file, md5)
        self.unstage()
        self._staged.mkdir(parents=True)
        if self.source.is_archive:
            archives.unpack_tar(file, self._staged, self._wanted)
        else:
            shutil.copyfile(file, self._staged / self._place.name)

    def _published_md5(self) -> str | None:
        if self.source.md5 is None:
            return None
        FileJob(Source(self.source.md5, self.source.addresses), self.directory, self.stop).run()
        if match := re.search(r"\b[0-9a-f]{32}\b", read_text(path := self.directory / self.source.md5).lower()):
            return match[0]
        raise UserError(f"{path} holds no MD5 checksum. Delete it to have it fetched again.")

    def _remedy(self, had_copies: bool) -> str:
        if had_copies:
            return "Replace it, or delete it to have it fetched."
        zips = ", ".join(f"{stem}.zip" for stem in self.source.zips)
        if self.source.loose:
            return f"Put Kaggle's zip ({zips}) back in {self._place.parent}."
        kaggle = f" A zip from Kaggle that holds it ({zips}) will also do." if zips else ""
        return f"Try again, try a different --mirror, or fetch a copy by hand and put it at {self._place}.{kaggle}"

    def _wanted(self, name: str) -> bool:
        self._go_on()
        return self.keep is None or self.keep(name)

    def _go_on(self) -> None:
        if self.stop.is_set():
            raise CancelledError


@contextmanager
def work_lock(directory: Path, name: str) -> Iterator[None]:
    """Wait to be the one run that works on `name`. Several machines can so share a folder, each with its shards."""
    with _saving(name, directory), FileLock(directory / _WORK / name / "lock"):
        yield


@contextmanager
def _saving(name: str, directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot save {name} in {directory}: {error.strerror or error}.") from error
