"""Finding the photos in a folder, or in a list of paths."""

import os
from collections import deque
from pathlib import Path

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import read_lines

SUFFIXES = tuple(f".{s}" for s in "jpg jpeg jpe jfif png webp tif tiff avif heic heif bmp gif ppm pgm".split())  # noqa: SIM905


def list_photos(root: Path) -> list[str]:
    """The sorted POSIX names, relative to `root`, of the photos at any depth below it.

    Hidden entries are passed over. Links are followed, but each folder is listed once, under its
    real name if it has one below `root`. A folder that cannot be read is an error, because its photos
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
            if entry.is_dir(follow_symlinks=False):
                folders.appendleft((entry.path, f"{prefix}{entry.name}/"))
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112
                folders.append((entry.path, f"{prefix}{entry.name}/"))
            elif entry.name.lower().endswith(SUFFIXES):
                names.append(prefix + entry.name)
    return sorted(names)


def read_list(path: Path, base: Path, remedy: str = "") -> list[str]:
    """One path a line, absolute or below `base`, as any system writes it, quoted or not."""
    lines = (line.strip('"').replace("\\", "/") for line in read_lines(path) if not line.startswith("#"))
    folder = os.path.abspath(base)  # noqa: PTH100
    paths = [os.path.normpath(os.path.join(folder, line)) for line in lines]  # noqa: PTH118
    if any("\0" in line for line in paths):
        raise UserError(f"{path} is neither a photo nor a UTF-8 list of paths.")
    if paths and not any(map(os.path.exists, paths)):
        raise UserError(
            f"None of the files that {path} lists exists (the first is {paths[0]}). It must hold one path a "
            f"line. Relative ones start from {folder}{remedy}."
        )
    return paths
