"""`remove`: take photos out of a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import StoreSource, path_of


@dataclass(frozen=True)
class Removed:
    """Where the store is, the names of the photos that were taken out of it, and how many are left."""

    store: Path
    removed: list[str]
    photos: int

    def as_json(self) -> dict[str, Any]:
        return {"store": str(self.store), "removed": self.removed, "photos": self.photos}

    def __rich__(self) -> Text:
        return Text(f"{len(self.removed):,} removed, {self.photos:,} left in {self.store}. No file was deleted.")


def remove(store: StoreSource, photos: PathLike | Sequence[PathLike]) -> Removed:
    """Take photos out of a store.

    Their files stay, so a later `extract` of their folder brings them back.

    Args:
        store: A store made by extract.
        photos: Photos or folders, by their names in the store or by their paths.
    """
    from landmark_retrieval.ranking.index_upkeep import keep_index_up
    from landmark_retrieval.store.edits import remove_photos
    from landmark_retrieval.store.reader import open_store

    removed = remove_photos(opened := open_store(path_of(store)), photos)
    keep_index_up(left := opened.latest())
    return Removed(left.path, removed, len(left))
