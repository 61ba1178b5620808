"""Checking and unpacking what a stranger sent: plain files only, within limits, and over nothing that exists."""

import filecmp
import gzip
import hashlib
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from landmark_retrieval.errors import UserError, some

# The largest published archive holds under 5 GB, and the fullest under 20,000 files.
MAX_BYTES = 8 * 2**30
MAX_MEMBERS = 200_000

_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<")


class BadFileError(Exception):
    """A file is not what it should be. The message completes "It ..."."""


def check_file(path: Path, md5: str | None = None) -> None:
    """Refuse what a dead link leaves in place of a file, and a file that fails its checksum."""
    with path.open("rb") as file:
        if not (start := file.read(512)):
            raise BadFileError("is empty")
        if _WEB_PAGE.match(start):
            raise BadFileError("is a web page, not the file: its address may have moved")
        file.seek(0)
        if md5 and hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != md5:
            raise BadFileError(f"does not match its published MD5 checksum, {md5}")


def unpack_tar(archive: Path, folder: Path, wanted: Callable[[str], bool]) -> None:
    """Unpack the files whose names are `wanted`. If this raises, discard `folder`: it may hold bad data."""
    try:
        with tarfile.open(archive) as tar:
            total = 0
            for count, member in enumerate(tar, start=1):
                total += member.size
                _check_member(member.name, member.isfile() or member.isdir(), count, total)
                if member.isfile() and wanted(member.name):
                    tar.extract(member, folder, filter="data")
            _read_to_end(tar)
    except tarfile.FilterError as error:
        raise BadFileError(f"is unsafe to unpack ({error})") from error
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadFileError("is damaged, cut short, or not a tar archive") from error


def list_zip(archive: Path) -> list[str]:
    """The names of a zip's files, once it has passed the same checks as a tar."""
    with _open_zip(archive) as zipped:
        total = 0
        for count, member in enumerate(zipped.infolist(), start=1):
            total += member.file_size
            is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
            _check_member(member.filename, is_plain, count, total)
            if (path := PureWindowsPath(member.filename)).anchor or ".." in path.parts:
                raise BadFileError(f"is unsafe to unpack ({member.filename!r} is outside the destination)")
        return [member.filename for member in zipped.infolist() if not member.is_dir()]


def unpack_zip(archive: Path, places: Mapping[str, str], folder: Path, wanted: Callable[[str], bool]) -> None:
    """Unpack the `wanted` files among `places`, which maps names from `list_zip` to paths below `folder`."""
    with _open_zip(archive) as zipped:
        checksums: dict[str, int] = {}
        for name, place in places.items():
            if checksums.setdefault(place, zipped.getinfo(name).CRC) != zipped.getinfo(name).CRC:
                raise BadFileError(f"holds two different files for {place}")
            if wanted(place):
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                with zipped.open(name) as member, (folder / place).open("wb") as file:
                    shutil.copyfileobj(member, file)


def file_sizes(folder: Path) -> dict[str, int]:
    """The size of every file below `folder`, by relative name."""
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def refuse_clashes(source: Path, target: Path, names: Iterable[str]) -> None:
    """Raise if `target` has one of these files of `source` with other content."""
    there = (name for name in names if (target / name).exists())
    if clashes := sorted(name for name in there if not filecmp.cmp(source / name, target / name, shallow=False)):
        raise UserError(
            f"{target} has other files under the same names: {some(clashes)}. Move them away, or choose another folder."
        )


def _check_member(name: str, is_plain: bool, count: int, total: int) -> None:
    if not is_plain:
        raise BadFileError(f"is unsafe to unpack ({name!r} is a link or a device)")
    if total > MAX_BYTES or count > MAX_MEMBERS:
        raise BadFileError(f"unpacks to more than the limit of {MAX_BYTES:,} bytes or {MAX_MEMBERS:,} files")


def _read_to_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a cut or damaged header for the end, and stops short of gzip's checksum."""
    if tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE or any(tar.fileobj.read(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("no end marker")
    while tar.fileobj.read(2**20):
        if tar.fileobj.tell() > 2 * MAX_BYTES:
            raise BadFileError("goes on far beyond its last file")


@contextmanager
def _open_zip(archive: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(archive) as zipped:
            yield zipped
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise BadFileError("is damaged, cut short, or not a zip archive") from error
    except RuntimeError as error:  # a password, or an unknown compression
        raise BadFileError("is encrypted, or compressed in a way that cannot be read") from error
