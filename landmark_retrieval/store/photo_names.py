"""What a store calls a photo: its POSIX path from the root. That of one added from elsewhere begins with `../`."""

# Paths stay strings, since lists have millions.
# ruff: noqa: PTH100
import os
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from landmark_retrieval.files import PathLike
from landmark_retrieval.store.reader import Contents, Store

_OUTSIDE = "../"


def names_from_root(folder: Path, names: Sequence[str], root: Path) -> list[str]:
    """What a store with that `root` calls the photos with these `names` below `folder`, sorted."""
    top = _name(folder, root)
    return sorted({name if top == "." else _relative(root / top / name, root) for name in names})


def held_names(store: Store, photo: PathLike, root: Path) -> list[str]:
    """The store's names for a photo or for all in a folder. It is taken as a name first, and then as a path."""
    if not (text := os.fspath(photo)):  # as a path, it would be the working folder
        return []
    from_root = _name(Path(text), root)
    for given in (text, text.replace("\\", "/"), from_root):
        for name in () if _leads_up(given) else (given, normalize("NFC", given), normalize("NFD", given)):
            names = [name] if store.position(name) is not None else store.amended.names_from(f"{name.rstrip('/')}/")
            if names:
                return names
    if _leads_up(from_root):
        return [name for name in store.names if name.split("/").count("..") <= from_root.count("..")]
    return []


def added_from_elsewhere(store: Contents, root: Path) -> list[str]:
    """The names, from `root`, of the photos outside the store's root that are still there. No listing finds them."""
    last_root, names = Path(store.manifest.root), []
    for name in store.amended.names_from(_OUTSIDE):
        places = (os.path.normpath(folder / name) for folder in (root, last_root))  # it may have moved with the root
        if path := next(filter(os.path.exists, places), None):
            names.append(_relative(path, root))
    return names


def _leads_up(name: str) -> bool:
    """Whether it is the root, or a folder above it."""
    return set(name.rstrip("/").split("/")) <= {".", ".."}


def _name(path: Path, root: Path) -> str:
    """`root` may be reached through a link. Links below it keep their own names, as in a listing."""
    absolute, real_root = Path(os.path.abspath(path)), root.resolve()
    for top in (absolute, *absolute.parents):
        if top.resolve() == real_root:
            return absolute.relative_to(top).as_posix()
    return _relative(absolute.resolve(), real_root)


def _relative(path: PathLike, root: Path) -> str:
    return os.path.relpath(path, root).replace(os.sep, "/")
