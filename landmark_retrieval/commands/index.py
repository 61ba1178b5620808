"""`index`: a compressed index for a large store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval.models.model_sources import StoreSource, path_of


@dataclass(frozen=True)
class Indexed:
    """The index's file, its length in bytes, and its recall@10 on a sample of the store's own photos."""

    index: Path
    photos: int
    bytes: int
    recall: float

    def as_json(self) -> dict[str, Any]:
        return {"index": str(self.index), "photos": self.photos, "bytes": self.bytes, "recall": self.recall}

    def __rich__(self) -> Text:
        return Text(
            f"Indexed {self.photos:,} photos in {self.bytes / 1e6:,.1f} MB. On a sample of them, the index finds "
            f"{self.recall:.1%} of the true ten nearest."
        )


def index(store: StoreSource) -> Indexed:
    """Build a compressed index, for large stores.

    `search` then uses it, and it follows later changes. Scores stay exact, but a neighbour can be missed.

    Args:
        store: A store made by extract.
    """
    from landmark_retrieval.ranking.index_files import segment_path
    from landmark_retrieval.ranking.index_upkeep import build_index
    from landmark_retrieval.store.reader import open_store

    built = build_index(opened := open_store(path_of(store)))
    path = segment_path(opened, built.name)
    return Indexed(path, built.photos, path.stat().st_size, built.recall)
