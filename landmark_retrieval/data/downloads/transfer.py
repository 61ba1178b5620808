"""One file from one address, through libcurl: retried, and resumed only while it is the same file."""

import hashlib
import re
import ssl
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import BinaryIO
from urllib.parse import quote

import pycurl

from landmark_retrieval.data.downloads import archives
from landmark_retrieval.data.downloads.archives import BadFileError

PAUSES = 0.5, 1, 2, 4, 8, 15  # seconds before each retry that follows a try which got no further

_RETRIES_FOR_NOTHING = 2  # an address that has sent nothing is probably dead
_SILENCE, _CONNECTING = 60, 20  # seconds
_OVERLAP = 1024  # bytes that are asked for again on resuming, and compared
_IDENTITY = re.compile(
    r"(?i)etag:(?P<etag>.+)|last-modified:(?P<date>.+)|content-length: *(?P<length>\d+)|content-range:.*/(?P<whole>\d+)"
    r"|213 (?P<ftp_date>\d{14}.*)|213 (?P<ftp_size>\d+)"
)
_CANNOT_RESUME = pycurl.E_RANGE_ERROR, pycurl.E_BAD_DOWNLOAD_RESUME, pycurl.E_FTP_COULDNT_USE_REST
_FINAL = (
    pycurl.E_FILE_COULDNT_READ_FILE,
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_REMOTE_ACCESS_DENIED,
    pycurl.E_REMOTE_FILE_NOT_FOUND,
    pycurl.E_TOO_MANY_REDIRECTS,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_URL_MALFORMAT,
)


class _CannotResumeError(Exception):
    """What the server sends does not continue the bytes on disk."""


class _InterruptedError(BadFileError):
    """A failure that another try may get past."""


@dataclass
class Transfer:
    """Fetches `url` into `folder`, where each address has its own partial file.

    Attributes:
        checksummed: Whether the caller can tell a spliced file from a whole one.
        other_editions: File names that a redirect must not lead to.
        show: Called with the share of the file that has arrived.
        resumed: Whether the file came in more than one piece.
    """

    url: str
    folder: Path
    checksummed: bool
    other_editions: Collection[str]
    stop: Event
    show: Callable[[float], object]
    resumed: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._partial = self.folder / hashlib.sha256(self.url.encode(errors="replace")).hexdigest()[:16]
        self._version = self._partial.with_suffix(".version")  # absent if a change would go unseen

    def run(self) -> Path:
        """The whole file, for the caller to move away."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._partial.touch()
        try:
            self._retry()
        finally:
            if not self._partial.stat().st_size:
                self._partial.unlink()
        self._version.unlink(missing_ok=True)
        return self._partial

    def _retry(self) -> None:
        furthest = failures = 0
        while True:
            try:
                return self._request()
            except _CannotResumeError:
                self._partial.write_bytes(b"")
            except _InterruptedError:
                if (size := self._partial.stat().st_size) > furthest:
                    furthest, failures = size, 0
                    continue
                if failures == (len(PAUSES) if furthest else _RETRIES_FOR_NOTHING):
                    raise
                if self.stop.wait(PAUSES[failures]):
                    raise CancelledError from None
                failures += 1

    def _request(self) -> None:
        self._start = max(0, self._partial.stat().st_size - _OVERLAP) if self._version.exists() else 0
        self.resumed, self._redirected_to, self._begun = self._start > 0, "", False
        self._identity: dict[str, str] = {}
        self._error: Exception | None = None
        with self._partial.open("r+b") as file, pycurl.Curl() as curl:
            file.seek(self._start)
            self._configure(curl, file)
            try:
                curl.perform()
            except pycurl.error as error:
                raise self._error or self._explain(curl, *error.args) from None
        if not self._begun:  # libcurl calls it success when the file ends before the place to resume from
            raise _CannotResumeError if self.resumed else BadFileError("is empty")

    def _configure(self, curl: pycurl.Curl, file: BinaryIO) -> None:
        trusted = ssl.get_default_verify_paths()  # these follow SSL_CERT_FILE and SSL_CERT_DIR, and libcurl does not
        options = {
            pycurl.URL: quote(self.url, safe="%/:@?&=+,;!$[]", errors="surrogateescape"),
            pycurl.RESUME_FROM_LARGE: self._start,
            pycurl.FOLLOWLOCATION: True,
            pycurl.FAILONERROR: True,
            pycurl.OPT_FILETIME: True,
            pycurl.MAXFILESIZE_LARGE: archives.MAX_BYTES,
            pycurl.CONNECTTIMEOUT: _CONNECTING,
            pycurl.LOW_SPEED_LIMIT: 1,
            pycurl.LOW_SPEED_TIME: _SILENCE,
            pycurl.CAINFO: trusted.cafile,
            pycurl.CAPATH: trusted.capath,
            pycurl.NOSIGNAL: True,
            pycurl.NOPROGRESS: False,
            pycurl.XFERINFOFUNCTION: self._on_progress,
            pycurl.HEADERFUNCTION: self._on_header,
            pycurl.WRITEFUNCTION: lambda data: self._on_data(file, data),
        }
        for option, value in options.items():
            if value is not None:
                curl.setopt(option, value)

    def _on_progress(self, expected: int, received: int, *_: int) -> bool:
        if expected:
            self.show((self._start + received) / (self._start + expected))
        return self.stop.is_set()

    def _on_header(self, line: bytes) -> None:
        """pycurl tells nothing of a transfer until it has ended, so the file is identified from these lines."""
        text = line.decode("latin-1").strip()
        if text.startswith("HTTP/"):
            self._identity.clear()  # it was that of a redirect
        elif text.lower().startswith("location:"):
            self._redirected_to = text[len("location:") :].strip().partition("?")[0].rpartition("/")[2]
        elif (match := _IDENTITY.fullmatch(text)) and match.lastgroup:
            self._identity[match.lastgroup] = match[match.lastgroup]

    def _on_data(self, file: BinaryIO, data: bytes) -> int:
        try:
            if not self._begun:
                self._begin(file)
            if not data.startswith(overlap := file.read(len(data))):
                raise _CannotResumeError
            file.write(data[len(overlap) :])
            file.flush()
        except (OSError, BadFileError, _CannotResumeError) as error:
            self._error = error  # an exception cannot pass through libcurl
            return 0
        return len(data)

    def _begin(self, file: BinaryIO) -> None:
        """Note which version of the file this is, or check that it is the one on disk."""
        self._begun = True
        if self._redirected_to in self.other_editions:
            raise BadFileError(f"leads to {self._redirected_to}, which is another edition")
        facts = self._identity
        size = facts.get("whole") or facts.get("length") or facts.get("ftp_size")
        stamps = [facts[key] for key in ("etag", "date", "ftp_date") if key in facts]
        version = repr((size, stamps)).encode()
        if self.resumed:
            if version != self._version.read_bytes():
                raise _CannotResumeError
            return
        file.truncate()
        self._version.unlink(missing_ok=True)
        if self.checksummed or stamps:
            self._version.write_bytes(version)

    def _explain(self, curl: pycurl.Curl, code: int, message: str) -> Exception:
        if self.stop.is_set():
            return CancelledError()
        if code in _CANNOT_RESUME and self.resumed:
            return _CannotResumeError()
        if code == pycurl.E_FILESIZE_EXCEEDED:
            return BadFileError(f"is larger than the limit of {archives.MAX_BYTES:,} bytes")
        status = curl.getinfo(pycurl.RESPONSE_CODE)
        refused = code == pycurl.E_HTTP_RETURNED_ERROR and status < 500 and status not in (408, 429)
        kind = BadFileError if refused or code in _FINAL else _InterruptedError
        return kind(f"{'broke off' if self._begun else 'could not be fetched'} ({message})")
