"""Finding a file whose accents are encoded another way: macOS writes é as two characters (NFD), others as one (NFC)."""

# Paths stay strings, since lists have millions.
# ruff: noqa: PTH118, PTH208
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from unicodedata import normalize

from landmark_retrieval.files import PathLike


class Spellings:
    """Looks up many paths, and lists each folder at most once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, list[str]]] = {}

    def as_on_disk(self, path: str, base: str = "") -> str:
        """`path`, absolute or below `base`, with each part spelt as the disk has it. Unchanged if it is not there."""
        if path.isascii() or os.path.lexists(os.path.join(base, path)):
            return path
        return next(self._matches(path, base), path)

    def _matches(self, path: str, base: str) -> Iterator[str]:
        """All of them, since copying between systems can leave a folder under both spellings."""
        parent, name = os.path.split(path)
        if path.isascii() or parent == path:
            found = iter([path])
        else:
            found = (
                os.path.join(folder, spelling)
                for folder in self._matches(parent, base)
                for spelling in self._spellings(os.path.join(base, folder), name)
            )
        return (match for match in found if os.path.lexists(os.path.join(base, match) or "."))

    def _spellings(self, folder: str, name: str) -> list[str]:
        if name.isascii():
            return [name]
        if folder not in self._folders:
            names = self._folders[folder] = defaultdict(list)
            with suppress(OSError):
                for entry in sorted(os.listdir(folder or ".")):
                    names[normalize("NFC", entry)].append(entry)
        return self._folders[folder].get(normalize("NFC", name), [name])


def as_on_disk(path: PathLike) -> str:
    """One path, as `Spellings` finds it."""
    return Spellings().as_on_disk(os.fspath(path))
