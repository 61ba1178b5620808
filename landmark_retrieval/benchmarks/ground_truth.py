"""A benchmark as data: its rules, its photos, its queries, and what is right for each query in each setting."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from landmark_retrieval.benchmarks import locating
from landmark_retrieval.benchmarks.geography import Geography
from landmark_retrieval.benchmarks.metrics import Metric, trapezoidal_ap
from landmark_retrieval.data.downloads.data_set import DataSet
from landmark_retrieval.errors import UserError


class PublishedCounts(NamedTuple):
    """A published benchmark's counts, and hashes of its database's names and its labels where we have them."""

    queries: int
    photos: int
    names: str | None = None
    truth: str | None = None


@dataclass(frozen=True)
class Protocol:
    """One benchmark's rules.

    Attributes:
        title: What a subset is called: Oxford-845.
        reader: From the protocol, its folder, and the names of the photos that were seen.
        whole: None for a user's own photos, which are known by their paths and shown as a viewer would.
        published: Papers' mAP under the full protocol, by source.
        download: Its files and their addresses, if they are fetched all at once.
        list_file: The file that names all its photos.
        tool_file: The file in which a well-known tool lists its photos in another order.
        ap, ap_name: A query's score, whose mean is the main figure.
        extras: The metrics shown beside it.
        groups: What the groups of queries that are not independent are called.
        scores_every_query: Whether a query with no positive is a miss. Otherwise it is left out.
        headline: The setting whose mAP is the result's `map`.
        folders: If it has these sub-folders, only they hold its photos.
        famous: Whether its photos' names are unique anywhere, and its landmarks are in the usual training sets.
        read_turns: Reads the file of `--turns`, where some photos are published sideways.
        read_answers: Only for recognition: reads what it takes to score predictions, which need no database.
    """

    name: str
    title: str
    reader: "Callable[[Protocol, Path, Collection[str]], Benchmark]"
    whole: PublishedCounts | None = None
    published: Mapping[str, float] = field(default_factory=dict)
    download: DataSet | None = None
    list_file: str = ""
    tool_file: str = ""
    ap: Metric = trapezoidal_ap
    ap_name: str = "mAP"
    extras: Mapping[str, Metric] = field(default_factory=dict)
    groups: str = "landmarks"
    scores_every_query: bool = False
    settings: tuple[str, ...] = ("all",)
    headline: str = "all"
    folders: tuple[str, ...] = ()
    famous: bool = False
    read_turns: "Callable[[Path, Benchmark], dict[str, int]] | None" = None
    read_answers: "Callable[[Protocol, Path], Benchmark] | None" = None

    @property
    def as_stored(self) -> bool:
        return self.whole is not None

    @property
    def key(self) -> Callable[[str], str]:
        """From a photo's name in another tool's file to its name here."""
        return locating.stem if self.whole else locating.posix

    def read(self, folder: Path, seen: Collection[str] = ()) -> "Benchmark":
        return self.reader(self, folder, seen)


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
        box: x1, y1, x2, y2, in pixels of the photo as the protocol shows it.
        left_out: Whether its photo is taken out of its own ranking, and so is not one of its positives.
        shows: For recognition, the labels that are right. Most queries may have none.
    """

    name: str
    photo: str
    landmark: str
    truth: Mapping[str, Truth]
    box: tuple[float, float, float, float] | None = None
    left_out: bool = False
    shows: frozenset[str] = frozenset()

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


class Order(NamedTuple):
    """An order in which tools list a benchmark's photos and queries, and so write descriptors without names."""

    source: str
    photos: list[str]
    queries: list[str]


@dataclass(frozen=True)
class Benchmark:
    """The photos to search and the queries, as found in one folder.

    Attributes:
        order: Where the order of `database` and `queries` comes from, in words.
        tool_order: Another order, from the file of a tool that keeps its own.
        labels_from_tool: Whether that file also gave the labels.
        listed: Whether a file gave `database`. If not, it holds the labelled photos and those that were seen.
        labels_known: False when the labels, too, come from the names that were seen.
        searched_all: Rankings that stop early are taken to have searched the whole benchmark.
        before: Its `size` before any photos or queries were left out.
        root: For a user's own photos, the folder that their names are relative to.
        files: The path of each photo that is on disk.
        passed_over: Photos that another tool's file may name, but that take no part, as for lack of a position.
        labels: Each database photo's label, where queries are apart from it.
        notes: What a reader of the result should know.
    """

    protocol: Protocol
    database: list[str]
    queries: list[Query]
    order: str = "sorted names"
    tool_order: Order | None = None
    labels_from_tool: bool = False
    listed: bool = True
    labels_known: bool = True
    searched_all: bool = False
    before: tuple[int, int] | None = None
    root: Path | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    passed_over: frozenset[str] = frozenset()
    labels: Mapping[str, str] = field(default_factory=dict)
    geography: Geography | None = None
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.protocol.name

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

    def scored_settings(self, query: Query) -> list[str]:
        """The settings in whose mean a query counts."""
        return [setting for setting in query.truth if self.protocol.scores_every_query or query.count(setting)]

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def keeping(self, photos: Collection[str], queries: Collection[str]) -> Self:
        """Only these photos, and those of these queries that are still scored."""
        database = [name for name in self.database if name in photos]
        among = cache(frozenset(database).intersection)
        kept = [
            replace(query, truth={key: Truth(*map(among, truth)) for key, truth in query.truth.items()})
            for query in self.queries
            if query.name in queries
        ]
        if not (kept := [query for query in kept if self.scored_settings(query)]):
            raise UserError(f"No query of {self.name} is left with its photo and a positive. Add more photos.")
        return replace(self, database=database, queries=kept, before=self.before or self.size)

    def truth_digest(self) -> str:
        """A hash of the queries and their labels."""
        hashed: Callable[[frozenset[str]], str] = cache(digest)
        return digest(
            ascii((query.name, query.photo, query.box, key, *map(hashed, truth), *sorted(query.shows)))
            for query in self.queries
            for key, truth in query.truth.items()
        )


def checked_box(corners: Iterable[Any]) -> tuple[float, float, float, float]:
    """x1, y1, x2, y2, or a ValueError."""
    x1, y1, x2, y2 = map(float, corners)
    if not (x1 < x2 and y1 < y2 and math.isfinite(x1 + y1 + x2 + y2)):
        raise ValueError("a box is empty")
    return x1, y1, x2, y2


def digest(names: Iterable[str | int]) -> str:
    """A short hash of a set of names."""
    return hashlib.sha256(ascii(sorted(names)).encode()).hexdigest()[:16]
