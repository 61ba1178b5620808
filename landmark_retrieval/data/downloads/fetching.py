"""Fetching published files in parallel, so that a run killed at any moment can be run again.

A file is fetched, checked and unpacked in a work folder, and only then moved into place. An archive leaves
a receipt of the files it gave, which lets a rerun find what is missing without the archive.
"""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from threading import Event
from urllib.request import urlopen

from filelock import FileLock

from landmark_retrieval import progress
from landmark_retrieval.data.downloads import archives
from landmark_retrieval.data.downloads.addresses import Source
from landmark_retrieval.data.downloads.archives import BadFileError
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import read_manifest, read_text, write_manifest

WORK = ".downloads"

_RECEIPT = "download receipt", 1
_SILENCE = 60  # seconds without a byte before a server is given up
_CHUNK = 2**17
_FAILURES_SHOWN = 5
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<")


def fetch_all(
    sources: Sequence[Source], directory: Path, workers: int, keep: Callable[[str], bool] | None = None
) -> int:
    """Fetch what `directory` lacks, and return how many files that was. One failure stops no other file.

    `keep` picks the members of archives to unpack, by name.
    """
    stop = Event()
    with progress.bar("Downloading", len(sources)) as advance, ThreadPoolExecutor(workers) as pool:
        try:
            jobs = [pool.submit(_Job(source, directory, keep, stop, advance).run) for source in sources]
            errors = [job.exception() for job in jobs]
        finally:
            stop.set()  # Ctrl-C reaches this thread only
    if failures := [str(error) for error in errors if isinstance(error, UserError)]:
        summary = f"{len(failures)} of {len(sources)} files failed. A rerun fetches only what is missing."
        raise UserError("\n".join([*failures[:_FAILURES_SHOWN], summary]))
    return sum(job.result() for job in jobs)


class _Job:
    """Brings one published file into a folder."""

    def __init__(
        self,
        source: Source,
        directory: Path,
        keep: Callable[[str], bool] | None,
        stop: Event,
        advance: Callable[[float], object],
    ) -> None:
        self.source, self.directory, self.keep, self.stop, self.advance = source, directory, keep, stop, advance
        self.place = directory / source.name  # of a plain file, or of an archive fetched by hand
        self.work = directory / WORK / source.name
        self.receipt = self.work / "receipt.json"
        self.shown = 0.0

    def run(self) -> bool:
        """Return whether there was anything to do."""
        self._go_on()
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            # A lock per file lets several machines share a folder, each with its range of shards.
            with FileLock(self.work / "lock"):
                return self._archive() if self.source.is_archive else self._plain_file()
        except OSError as error:
            reason = error.strerror or error
            raise UserError(f"Cannot save {self.source.name} in {self.directory}: {reason}.") from error
        except BadFileError as error:
            if self.place.exists():
                raise UserError(f"{self.place} {error}. Replace it, or delete it to have it fetched.") from error
            (self.work / "fetched").unlink(missing_ok=True)
            raise UserError(
                f"{self.source.url} {error}. "
                f"Try again, try a different --mirror, or fetch a copy by hand and put it at {self.place}."
            ) from error
        finally:
            self._show(1)

    def _plain_file(self) -> bool:
        if self.place.exists():
            _check(self.place)
            return False
        _check(fetched := self._download())
        self.place.parent.mkdir(parents=True, exist_ok=True)
        fetched.replace(self.place)
        return True

    def _archive(self) -> bool:
        if self._is_unpacked():
            return False
        md5 = self._published_md5()
        archive = self.place if self.place.exists() else self._download()
        _check(archive, md5)
        unpacked = self.work / "unpacked"
        try:
            shutil.rmtree(unpacked, ignore_errors=True)
            archives.unpack(archive, unpacked, self._wanted)
            sizes = archives.move_files(unpacked, self.place.parent)
        finally:
            shutil.rmtree(unpacked, ignore_errors=True)
        write_manifest(self.receipt, *_RECEIPT, {"whole": self.keep is None, "sizes": sizes})
        (self.work / "fetched").unlink(missing_ok=True)
        return True

    def _is_unpacked(self) -> bool:
        if not self.receipt.exists():
            return False
        receipt = read_manifest(self.receipt, *_RECEIPT)
        if self.keep is None and not receipt["whole"]:
            return False
        folder = self.place.parent
        try:
            return all((folder / name).stat().st_size == size for name, size in receipt["sizes"].items())
        except FileNotFoundError:
            return False

    def _published_md5(self) -> str | None:
        if self.source.md5 is None:
            return None
        job = _Job(Source(self.source.base, self.source.md5), self.directory, None, self.stop, lambda _: None)
        job.run()
        if match := re.search(r"\b[0-9a-f]{32}\b", read_text(job.place).lower()):
            return match[0]
        raise UserError(f"{job.place} holds no MD5 checksum. Delete it to have it fetched again.")

    def _download(self) -> Path:
        """The fetched file. It outlives a run that was stopped while unpacking it."""
        fetched, partial = self.work / "fetched", self.work / "partial"
        if not fetched.exists():
            progress.say(f"Fetching {self.source.url}")
            try:
                with partial.open("wb") as file:
                    for chunk, share in _chunks(self.source.url):
                        self._go_on()
                        file.write(chunk)
                        self._show(share)
                partial.replace(fetched)
            finally:
                partial.unlink(missing_ok=True)
        return fetched

    def _wanted(self, name: str) -> bool:
        self._go_on()
        return self.keep is None or self.keep(name)

    def _go_on(self) -> None:
        if self.stop.is_set():
            raise CancelledError

    def _show(self, share: float) -> None:
        self.advance(share - self.shown)
        self.shown = share


def _chunks(url: str) -> Iterator[tuple[bytes, float]]:
    """A file's bytes piece by piece, with the share of it so far where the server gives its size."""
    try:
        with urlopen(url, timeout=_SILENCE) as response:
            size, received = int(response.headers.get("Content-Length", 0)), 0
            while chunk := response.read(_CHUNK):
                received += len(chunk)
                if max(size, received) > archives.MAX_BYTES:
                    raise BadFileError(f"is larger than the limit of {archives.MAX_BYTES:,} bytes")
                yield chunk, received / size if size else 0
    except (OSError, HTTPException, ValueError) as error:
        raise BadFileError(f"could not be fetched ({error})") from error
    if received < size:
        raise BadFileError(f"broke off after {received:,} of {size:,} bytes")


def _check(path: Path, md5: str | None = None) -> None:
    with path.open("rb") as file:
        if not (start := file.read(512)):
            raise BadFileError("is empty")
        if _WEB_PAGE.match(start):
            raise BadFileError("is a web page, not the file: its address may have moved")
        file.seek(0)
        if md5 and hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != md5:
            raise BadFileError(f"does not match its published MD5 checksum, {md5}")
