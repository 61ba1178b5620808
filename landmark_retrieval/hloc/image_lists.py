"""The ways in which hloc is told which photos to take. Names are kept to the letter: its other steps go by them."""

import glob
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike, read_lines

ImageList = PathLike | Iterable[PathLike]

# COLMAP's images.bin: a count, then for each image its pose, its name and a NUL, a count, and that many 2D points.
_COUNT, _POSE_BYTES, _POINT_BYTES = struct.Struct("<Q"), 64, 24


def names_below(root: Path, patterns: Iterable[str]) -> list[str]:
    found = (name for pattern in patterns for name in glob.glob(f"**/{pattern}", root_dir=root, recursive=True))  # noqa: PTH207
    return sorted({Path(name).as_posix() for name in found})


def names_in_list(given: ImageList) -> list[str]:
    """Names, or a text file with one at the start of each line. A file's name may be a pattern for several."""
    if not isinstance(given, PathLike):
        return list(dict.fromkeys(name if isinstance(name, str) else name.as_posix() for name in given))
    path = Path(given)
    if not (files := [path] if path.is_file() else sorted(path.parent.glob(path.name))):
        raise UserError(f"There is no list of photos at {path}.")
    names = [line.split()[0] for file in files for line in read_lines(file) if not line.startswith("#")]
    if not names:
        raise UserError(f"{path} names no photos.")
    return list(dict.fromkeys(names))


def names_in_reconstruction(folder: Path) -> list[str]:
    """The registered images of a COLMAP model."""
    path, names = folder / "images.bin", []
    try:
        with path.open("rb") as file:
            for _ in range(_COUNT.unpack(file.read(_COUNT.size))[0]):
                file.seek(_POSE_BYTES, os.SEEK_CUR)
                name = bytearray()
                while (letter := file.read(1)) not in (b"\0", b""):
                    name += letter
                names.append(name.decode())
                file.seek(_POINT_BYTES * _COUNT.unpack(file.read(_COUNT.size))[0], os.SEEK_CUR)
    except (OSError, struct.error, ValueError) as error:
        raise UserError(f"Cannot read {path} ({error}). db_model takes the folder of a binary COLMAP model.") from error
    return names
