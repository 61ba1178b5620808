"""Finding ground truth and photos in a folder, however its archives were unpacked."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from landmark_retrieval.data.photos.listing import SUFFIXES
from landmark_retrieval.errors import UserError

_DEPTH = 3


def find(folder: Path, pattern: str) -> Iterator[Path]:
    """The files that match `pattern` in `folder` and its nearer sub-folders, shallowest first."""
    for depth in range(_DEPTH + 1):
        paths = sorted(folder.glob("[!.]*/" * depth + pattern))
        yield from (path for path in paths if not path.name.startswith(".") and path.is_file())


def posix(name: str) -> str:
    """A relative path as we write it, from one that any tool or system wrote."""
    return name.replace("\\", "/").removeprefix("./")


def stem(name: str) -> str:
    """The name by which a published benchmark knows a photo: no folder, no extension."""
    file = posix(name).rpartition("/")[2]
    return (file.rpartition(".")[0] if file.lower().endswith(SUFFIXES) else file).removeprefix("oxc1_")


def positions(
    names: Iterable[str], key: Callable[[str], str], wanted: Collection[str], where: object
) -> dict[str, int]:
    """Where each `wanted` photo stands in `names`. Two names for one photo are an error."""
    names = list(names)
    found: dict[str, int] = {}
    for position, name in enumerate(names):
        if (photo := key(name)) in wanted and found.setdefault(photo, position) != position:
            raise UserError(f"{where} has {photo!r} twice: {names[found[photo]]!r} and {name!r}. Keep one.")
    return found


def files_by_name(paths: Iterable[str], wanted: Collection[str]) -> dict[str, str]:
    """The path of each `wanted` photo. Two different files for one photo are an error."""
    files: dict[str, str] = {}
    for path in paths:
        if (name := stem(path)) not in wanted or (first := files.setdefault(name, path)) is path:
            continue
        if os.path.realpath(first) != os.path.realpath(path):
            raise UserError(f"Both {first} and {path} could be {name!r}. Name the right folder with --photos.")
    return files
