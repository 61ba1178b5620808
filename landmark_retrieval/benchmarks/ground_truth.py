"""A benchmark as data: photos, queries, and what is right for each query in each setting."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, Self

from landmark_retrieval.errors import UserError


class Truth(NamedTuple):
    """The photos that count as right, and those taken out of the ranking before it is scored."""

    positives: frozenset[str]
    ignored: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Query:
    """One query.

    Attributes:
        landmark: Queries of one landmark are not independent.
        truth: By setting. A query takes no part in a setting that it lacks.
        box: x1, y1, x2, y2, in the photo's pixels as stored.
        left_out: Whether its photo is taken out of its own ranking, and so is not one of its positives.
    """

    name: str
    photo: str
    landmark: str
    truth: Mapping[str, Truth]
    box: tuple[float, float, float, float] | None = None
    left_out: bool = False

    def count(self, setting: str) -> int:
        """How many positives there are to find."""
        positives = self.truth[setting].positives if setting in self.truth else frozenset()
        return len(positives) - (self.left_out and self.photo in positives)

    def labelled(self) -> set[str]:
        """Every photo whose place in the ranking matters to some setting."""
        names = set().union(*(names for truth in self.truth.values() for names in truth))
        return names - {self.photo} if self.left_out else names


class Ranking(NamedTuple):
    """A query's result: the place, from 0, of at least every labelled photo reached, and its first photos."""

    places: dict[str, int]
    top: list[str]


@dataclass(frozen=True)
class Benchmark:
    """The photos to search and the queries, as found in one folder.

    Attributes:
        listed: Whether a file gave `database`. If not, it holds the labelled photos and those that were seen.
        labels_known: False when the labels, too, come from the names that were seen.
        searched_all: Rankings that stop early are taken to have searched the whole benchmark.
        before: Its `size` before any photos or queries were left out.
        files: The path of each photo that is on disk.
        notes: What a reader of the result should know.
    """

    name: str
    database: list[str]
    queries: list[Query]
    listed: bool = True
    labels_known: bool = True
    searched_all: bool = False
    before: tuple[int, int] | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """The number of queries and of photos."""
        return len(self.queries), len(self.database)

    @property
    def has_boxes(self) -> bool:
        return any(query.box for query in self.queries)

    def photos(self) -> set[str]:
        """The database and the queries' photos."""
        return {*self.database, *(query.photo for query in self.queries)}

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def keeping(self, photos: Collection[str], queries: Collection[str]) -> Self:
        """Only these photos, and those of these queries that still have a positive."""
        database = [name for name in self.database if name in photos]
        among = cache(frozenset(database).intersection)
        kept = [
            replace(query, truth={key: Truth(*map(among, truth)) for key, truth in query.truth.items()})
            for query in self.queries
            if query.name in queries
        ]
        if not (kept := [query for query in kept if any(map(query.count, query.truth))]):
            raise UserError(f"No query of {self.name} is left with its photo and a positive. Add more photos.")
        return replace(self, database=database, queries=kept, before=self.before or self.size)

    def truth_digest(self) -> str:
        """A hash of the queries and their labels."""
        hashed: Callable[[frozenset[str]], str] = cache(digest)
        return digest(
            ascii((query.name, query.photo, query.box, key, *map(hashed, truth)))
            for query in self.queries
            for key, truth in query.truth.items()
        )


def digest(names: Iterable[str | int]) -> str:
    """A short hash of a set of names."""
    return hashlib.sha256(ascii(sorted(names)).encode()).hexdigest()[:16]
