"""From what a user names (a folder, a list file or some photos) to a root and the names below it."""

import os
from collections.abc import Sequence
from pathlib import Path

from landmark_retrieval.data.photos.formats import SUFFIXES
from landmark_retrieval.data.photos.listing import list_photos, read_list
from landmark_retrieval.data.photos.spelling import Spellings
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import PathLike


def find_photos(
    photos: PathLike | Sequence[PathLike], root: PathLike | None = None, last_root: Path | None = None
) -> tuple[Path, list[str]]:
    """The root, and the photos' POSIX names below it.

    Unless given, the root is the one folder named; else `last_root` if it holds all the photos, so that a
    store's names stay the same; else the list file's folder, or the deepest one that holds them all.
    Photos in formats that we cannot read are among the names, so that they get counted as skipped.
    """
    spellings = Spellings()
    named = [photos] if isinstance(photos, str | Path) else photos
    given = [Path(spellings.as_on_disk(os.fspath(path))) for path in named]
    root = None if root is None else spellings.as_on_disk(os.fspath(root))
    if not given:
        raise UserError("No photos were given.")
    if len(given) == 1 and not given[0].exists():
        raise UserError(f"There is no folder or file {given[0]}.")
    if len(given) == 1 and given[0].is_dir() and root is None:
        return given[0], list_photos(given[0], any_format=True)
    if len(given) == 1 and not given[0].is_dir() and not given[0].name.lower().endswith(SUFFIXES):
        base = Path(root or given[0].parent)
        paths, guesses = read_list(given[0], base, ", or from --root"), [last_root, base]
    else:
        paths, guesses = [path for each in given for path in _expand(each)], [last_root]
    if not paths:
        raise UserError(f"There are no photos in {some(given)}.")
    common = Path(os.path.commonpath({os.path.dirname(path) for path in paths}))  # noqa: PTH120
    for guess in filter(None, [*guesses, common] if root is None else [Path(root)]):
        for top in (common, *common.parents):
            if top.resolve() == guess.resolve():  # either may have been reached through a link
                return top, [path[len(str(top)) :].lstrip(os.sep).replace(os.sep, "/") for path in paths]
    raise UserError(f"--root {root} does not hold all the photos; {common} does.")


def _expand(path: Path) -> list[str]:
    absolute = os.path.abspath(path)  # noqa: PTH100
    if not path.is_dir():
        return [absolute]
    return [f"{absolute}{os.sep}{name}" for name in list_photos(path, any_format=True)]
