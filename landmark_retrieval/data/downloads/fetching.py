"""Fetching a data set: its files in parallel, and its photos all of one edition."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import compress
from pathlib import Path
from threading import Event
from typing import NamedTuple

from landmark_retrieval import progress
from landmark_retrieval.data.downloads.data_set import DataSet, Edition
from landmark_retrieval.data.downloads.file_job import FileJob, UnavailableError, work_lock
from landmark_retrieval.errors import UserError

_FAILURES_SHOWN = 5


class Fetched(NamedTuple):
    """How many published files were brought in, how many were there, and the edition of the photos."""

    new: int
    unchanged: int
    edition: Edition | None


def fetch(data_set: DataSet, directory: Path, workers: int, keep: Callable[[str], bool] | None = None) -> Fetched:
    """Fetch what `directory` lacks. One failure stops no other file.

    `keep` picks the members of archives to unpack, by name.
    """
    stop, edition = Event(), None
    photos: list[Future[bool]] = []
    total = len(data_set.sources) + bool(data_set.editions)
    with progress.bar("Downloading", total) as advance, ThreadPoolExecutor(workers) as pool:
        try:
            files = [pool.submit(FileJob(source, directory, stop, keep, advance).run) for source in data_set.sources]
            if data_set.editions:
                with work_lock(directory, "photos"):
                    edition, photos = _fetch_photos(_jobs(data_set.editions, directory, stop, advance), pool)
            wait(files)
        finally:
            stop.set()  # Ctrl-C reaches this thread only
    if failures := _failures(photos + files):
        if len(failures) > _FAILURES_SHOWN:
            failures[_FAILURES_SHOWN:] = [f"{len(failures) - _FAILURES_SHOWN} more files failed."]
        raise UserError("\n".join([*failures, "A rerun fetches only what is missing."]))
    new = sum(future.result() for future in photos + files)
    return Fetched(new, len(photos + files) - new, edition)


def _jobs(
    editions: Sequence[Edition], directory: Path, stop: Event, advance: Callable[[float], object]
) -> dict[Edition, list[FileJob]]:
    def jobs_of(edition: Edition) -> list[FileJob]:
        others = [source.name for other in editions if other is not edition for source in other.sources]
        return [
            FileJob(source, directory, stop, None, lambda share: advance(share / len(edition.sources)), others)
            for source in edition.sources
        ]

    return {edition: jobs_of(edition) for edition in editions}


def _fetch_photos(
    jobs: dict[Edition, list[FileJob]], pool: ThreadPoolExecutor
) -> tuple[Edition | None, list[Future[bool]]]:
    """The first edition that can be had whole, with its outcomes. If there is none, the outcomes of all tried."""
    tried: list[Future[bool]] = []
    for edition in _candidates(jobs):
        if tried:
            errors = (future.exception() for future in tried)
            faults = dict.fromkeys(error.args[0] for error in errors if isinstance(error, UnavailableError))
            progress.say("\n".join([*faults, f"Trying {edition.description} instead."]))
        staged = [pool.submit(job.stage) for job in jobs[edition]]
        failures = _failures(staged)
        try:
            if not failures:
                _commit(edition, jobs, [future.result() for future in staged])
                return edition, staged
        finally:
            for job in jobs[edition]:
                job.unstage()
                job.show(0 if failures else 1)
        if any(isinstance(getattr(future.exception(), "__cause__", None), OSError) for future in staged):
            return None, staged  # a full disk is no reason to take another edition
        tried += staged
    return None, tried


def _commit(edition: Edition, jobs: dict[Edition, list[FileJob]], needed: list[bool]) -> None:
    # The other editions' receipts name the same files, so they must go before these arrive.
    for other in jobs.keys() - {edition}:
        for job in jobs[other]:
            job.forget()
    for job in compress(jobs[edition], needed):
        job.commit()


def _candidates(jobs: dict[Edition, list[FileJob]]) -> list[Edition]:
    """The edition that the folder has; or those that the user has copies of, whole ones first; or those online."""
    copies = {edition: [job.copies() for job in jobs[edition]] for edition in jobs}
    by_hand = sorted((edition for edition in jobs if any(copies[edition])), key=lambda e: not all(copies[e]))
    for edition in jobs:
        if any(job.is_begun() for job in jobs[edition]):
            if by_hand and edition not in by_hand:
                progress.say(f"The folder has {edition.description}. Your copy of another edition needs a new folder.")
            return [edition]
    return by_hand or [edition for edition in jobs if all(source.addresses for source in edition.sources)]


def _failures(futures: list[Future[bool]]) -> list[str]:
    """Wait, and give each message once, since one broken zip fails every file that it might hold."""
    return list(dict.fromkeys(str(error) for future in futures if isinstance(error := future.exception(), UserError)))
