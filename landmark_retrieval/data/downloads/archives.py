"""Unpacking an archive from a stranger: plain files only, within limits, and over nothing that exists."""

import filecmp
import gzip
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path

from landmark_retrieval.errors import UserError, some

# The largest published archive holds about 2 GB, and the fullest under 10,000 files.
MAX_BYTES = 8 * 2**30
MAX_MEMBERS = 200_000


class BadFileError(Exception):
    """A file is not what it should be. The message completes "It ..."."""


def unpack(archive: Path, folder: Path, wanted: Callable[[str], bool]) -> None:
    """Unpack the files whose names are `wanted`. If this raises, discard `folder`: it may hold bad data."""
    try:
        with tarfile.open(archive) as tar:
            total = 0
            for count, member in enumerate(tar, start=1):
                total += member.size
                _check(member, count, total)
                if member.isfile() and wanted(member.name):
                    tar.extract(member, folder, filter="data")
            _read_to_end(tar)
    except tarfile.FilterError as error:
        raise BadFileError(f"is unsafe to unpack ({error})") from error
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadFileError("is damaged, cut short, or not a tar archive") from error


def move_files(source: Path, target: Path) -> dict[str, int]:
    """Move every file below `source` to its place below `target`; return their sizes by relative name."""
    sizes = {p.relative_to(source).as_posix(): p.stat().st_size for p in source.rglob("*") if p.is_file()}
    there = {name for name in sizes if (target / name).exists()}
    if clashes := sorted(n for n in there if not filecmp.cmp(source / n, target / n, shallow=False)):
        raise UserError(
            f"{target} has other files under the same names: {some(clashes)}. Move them away, or choose another folder."
        )
    for name in sizes.keys() - there:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)
    return sizes


def _check(member: tarfile.TarInfo, count: int, total: int) -> None:
    if not (member.isfile() or member.isdir()):
        raise BadFileError(f"is unsafe to unpack ({member.name!r} is a link or a device)")
    if total > MAX_BYTES or count > MAX_MEMBERS:
        raise BadFileError(f"unpacks to more than the limit of {MAX_BYTES:,} bytes or {MAX_MEMBERS:,} files")


def _read_to_end(tar: tarfile.TarFile) -> None:
    """gzip compares its checksum at the end of the stream, and tarfile stops short of that."""
    while tar.fileobj.read(2**20):
        if tar.fileobj.tell() > 2 * MAX_BYTES:
            raise BadFileError("goes on far beyond its last file")
