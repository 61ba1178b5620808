"""A store's photos as the service gives them out: by name, and no file but the store's own."""

from bisect import bisect_left, bisect_right
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from starlette.exceptions import HTTPException

from landmark_retrieval.data.photos.reading import Photo
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.ranking.searcher import Searcher
from landmark_retrieval.store.catalogue import checksum
from landmark_retrieval.store.reader import Store


def rows_beginning(store: Store, prefix: str) -> range:
    """Names are sorted, so this reads a few dozen of them at any size."""

    def beginning(row: int) -> str:
        return store.name(row)[: len(spelling)]

    rows = range(len(store))
    for spelling in _spellings(prefix):
        if found := rows[bisect_left(rows, spelling, key=beginning) : bisect_right(rows, spelling, key=beginning)]:
            break
    return found


def row_of(store: Store, name: str) -> int:
    for spelling in _spellings(name):
        if (row := store.position(spelling)) is not None:
            return row
    raise HTTPException(404, f"The store has no photo named {name!r}. /photos lists the names.")


def own_photo(searcher: Searcher, row: int) -> Photo:
    """A row's photo. A link or a `..` may lead anywhere, so what lies there must be the file that was described."""
    name = searcher.store.name(row)
    with suppress(OSError):
        path = Path(as_on_disk(searcher.root.resolve() / name))
        if path.is_file():
            is_plain = path.resolve() == path and not Path(name).is_absolute()
            if is_plain or checksum(str(path)) == searcher.store.records(row)["checksum"]:
                return Photo(path, as_stored=searcher.store.as_stored)
    remedy = "Run extract again, or say where the photos are with --root."
    raise HTTPException(404, f"The file of {name!r} is gone, or is another one now. {remedy}")


def _spellings(name: str) -> list[str]:
    """macOS stores é as two characters, and keyboards type it as one."""
    return [name, normalize("NFC", name), normalize("NFD", name)]
