"""Finding the photos in a folder, or in a list of paths."""

import os
import re
from collections import deque
from collections.abc import Collection
from pathlib import Path

from landmark_retrieval import progress
from landmark_retrieval.data.photos.formats import SUFFIXES, unreadable_format
from landmark_retrieval.data.photos.spelling import Spellings
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_lines

# Folders in which other software keeps thumbnails, snapshots and deleted files, as the end of their path.
_HOUSEKEEPING = re.compile(
    r"""(?ix) (?:
        / (?: @eaDir | @tmp | @sharebin | \#recycle | \#snapshot                                # Synology
            | @Recycle | @Recently-Snapshot | @__thumb | @Transcode | ~snapshot                 # QNAP, NetApp
            | \$Recycle\.Bin | (?-i: RECYCLE[RD] ) | System\ Volume\ Information                # Windows
            | __MACOSX | Network\ Trash\ Folder | Temporary\ Items | lost\+found                # macOS, Linux
            | (?-i: THMBNL ) )                                                                  # Sony cameras
        | \.lrdata | \.lrcat-data | (?: /CaptureOne | \.cocatalog ) /Cache                      # Lightroom, Capture One
        | \. (?: photos? | ap | migratedphoto ) library / (?! (?: originals | Masters ) $ ) [^/]+   # Apple Photos
    ) $"""
)
# A path, then fields such as hloc's camera intrinsics. The path may hold spaces, so it ends at the last extension.
_WITH_FIELDS = re.compile(rf'(?i)(.*(?:{"|".join(map(re.escape, SUFFIXES))}))"?[\s,;]')


def list_photos(root: Path, *, any_format: bool = False) -> list[str]:
    """The sorted POSIX names, relative to `root`, of the photos at any depth below it.

    Photos in formats that we cannot read are left out with a remark, unless `any_format` is set.

    Hidden entries, thumbnails and recycle bins are passed over. Links are followed, but each folder is listed once,
    under its real name if it has one below `root`. A folder that cannot be read is an error, because its photos
    would otherwise look deleted.
    """
    names, seen = [], set()
    folders = deque([(os.fspath(root), "")])
    while folders:
        folder, prefix = folders.popleft()
        try:
            status = os.stat(folder)  # noqa: PTH116
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise UserError(f"Cannot list the folder {folder}: {error.strerror}.") from error
        if (identity := (status.st_dev, status.st_ino)) in seen:
            continue
        seen.add(identity)
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if not _HOUSEKEEPING.search(entry.path.replace(os.sep, "/")):
                    add = folders.append if entry.is_symlink() else folders.appendleft
                    add((entry.path, f"{prefix}{entry.name}/"))
            elif entry.name.lower().endswith(SUFFIXES):
                names.append(prefix + entry.name)
    return sorted(names) if any_format else readable(sorted(names))


def readable(names: Collection[str]) -> list[str]:
    """The names of photos in formats that we can read. A remark counts and names the others."""
    if others := {name: kind for name in names if (kind := unreadable_format(name))}:
        kinds = ", ".join(sorted(set(others.values())))
        progress.say(f"Leaving out {len(others):,} photos in formats that are not supported ({kinds}): {some(others)}.")
    return [name for name in names if name not in others]


def read_list(path: Path, base: Path, remedy: str = "") -> list[str]:
    """One path a line, absolute or below `base`, as any system writes it. Fields after a path are ignored."""
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    if any("\0" in line for line in lines):
        raise UserError(f"{path} is neither a photo nor a UTF-8 list of paths.")
    folder, spellings = os.path.abspath(base), Spellings()  # noqa: PTH100

    def located(name: str) -> str:
        joined = os.path.join(folder, name.strip('"').replace("\\", "/"))  # noqa: PTH118
        return spellings.as_on_disk(os.path.normpath(joined))

    paths = []
    for line in lines:
        whole = located(line)
        fields = None if whole.lower().endswith(SUFFIXES) else _WITH_FIELDS.match(line)
        paths.append(located(fields[1]) if fields and not os.path.exists(whole) else whole)  # noqa: PTH110
    if paths and not any(map(os.path.exists, paths)):
        raise UserError(
            f"None of the files that {path} lists exists (the first is {paths[0]}). It must hold one path a "
            f"line. Relative ones start from {folder}{remedy}."
        )
    return paths
