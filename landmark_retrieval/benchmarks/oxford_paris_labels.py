"""Reading the labels of Oxford and Paris: the classic text files, and the pickles of Revisited and cirtorch."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from landmark_retrieval.benchmarks import oxford_paris_files as files
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Order, Protocol, Query, Truth, checked_box
from landmark_retrieval.benchmarks.locating import find, stem
from landmark_retrieval.benchmarks.plain_pickle import load_plain
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_lines, read_text

_Photos = Callable[[Iterable[int]], frozenset[str]]


@dataclass(frozen=True)
class City:
    """A photo collection: the archive of its classic labels, and its photos' names."""

    archive: str
    photo: re.Pattern[str]
    corrupt: frozenset[str] = frozenset()


_PARIS_CORRUPT = {
    "louvre": (136, 146),
    "moulinrouge": (422,),
    "museedorsay": (1059,),
    "notredame": (188,),
    "pantheon": (284, 960, 974),
    "pompidou": (195, 196, 201, 467, 640),
    "sacrecoeur": (299, 330, 353),
    "triomphe": (662, 833, 863, 867),
}
OXFORD = City("gt_files_170407.tgz", re.compile(rf"({files.OXFORD_TAGS})_[0-9]{{6}}"))
PARIS = City(
    "paris_120310.tgz",
    re.compile("paris_[a-z]+_[0-9]{6}"),
    frozenset(f"paris_{tag}_{number:06}" for tag, numbers in _PARIS_CORRUPT.items() for number in numbers),
)
_GENERAL_TAGS = "oxford", "paris_general"


def read_classic(city: City, protocol: Protocol, folder: Path, seen: Collection[str]) -> Benchmark:
    """From the text files, or else from cirtorch's pickle. The text files name only the labelled photos."""
    name = protocol.name
    queries = [_text_query(path) for path in _query_files(city, folder)]
    cirtorch, order, labels_from_tool = _find_pickle(protocol.tool_file, folder), None, not queries
    if cirtorch:
        photos, pickled = _read_pickle(cirtorch, _classic_truth)
        queries = queries or _numbered(pickled)
        order = Order(cirtorch.name, photos, [_name_among(queries, query) for query in pickled])
        queries = sorted(queries, key=lambda query: query.name)
    if not queries:
        raise UserError(
            f"{folder} has no {name} ground truth (<query>_query.txt and so on, or {protocol.tool_file}). "
            f"Unpack {city.archive} there, or run `download {name}`."
        )
    labelled = set().union(*(query.labelled() for query in queries))
    if listing := _find_pickle(protocol.list_file, folder):
        photos, revisited = _read_pickle(listing, _revisited_truth)
        photos += [query.photo for query in revisited]
    elif (listing := cirtorch) is None:
        others = {photo for photo in seen if city.photo.fullmatch(photo)} - city.corrupt
        return Benchmark(protocol, sorted(labelled | others), queries, listed=False)
    if unknown := sorted(labelled.difference(photos)):
        raise UserError(f"The ground truth in {folder} names photos that {listing} lacks: {some(map(repr, unknown))}.")
    return Benchmark(protocol, sorted(set(photos)), queries, tool_order=order, labels_from_tool=labels_from_tool)


def read_revisited(protocol: Protocol, folder: Path, seen: Collection[str]) -> Benchmark:
    if (path := _find_pickle(protocol.list_file, folder)) is None:
        raise UserError(f"{folder} has no {protocol.list_file}. `download {protocol.name}` fetches it.")
    return Benchmark(protocol, *_read_pickle(path, _revisited_truth), order=path.name)


def _query_files(city: City, folder: Path) -> list[Path]:
    for first in find(folder, "*_query.txt"):
        if stem(read_text(first).strip().partition(" ")[0]).startswith("paris_") == (city is PARIS):
            # A query whose own file was lost must be missed, not passed over.
            names = {path.name.rpartition("_")[0] for path in first.parent.glob("[!.]*_junk.txt")}
            names |= {path.name.rpartition("_")[0] for path in first.parent.glob("[!.]*_query.txt")}
            return [first.with_name(f"{name}_query.txt") for name in sorted(names)]
    return []


def _text_query(path: Path) -> Query:
    name = path.name.removesuffix("_query.txt")
    try:
        photo, *corners = read_text(path).split()
        box = checked_box(corners)
    except ValueError as error:
        raise UserError(f"{path} must hold a photo's name and its box, as x1 y1 x2 y2.") from error
    good, ok, junk = (
        frozenset(map(stem, read_lines(path.with_name(f"{name}_{kind}.txt")))) for kind in ("good", "ok", "junk")
    )
    if not (positives := (good | ok) - junk):
        raise UserError(f"The query {name} has no good or ok photo in {path.parent}. Unpack the labels again.")
    return Query(name, stem(photo), name.rpartition("_")[0] or name, {"all": Truth(positives, junk)}, box)


def _find_pickle(file: str, folder: Path) -> Path | None:
    """The benchmarks of a city share its photos, so their labels are often kept in a folder beside those."""
    name = file.removeprefix("gnd_").removesuffix(".pkl")
    beside = (folder.resolve().parent / other / file for other in ("revisited", name))
    return next(chain(find(folder, file), filter(Path.is_file, beside)), None)


def _read_pickle(path: Path, truth: Callable[[Any, _Photos], dict[str, Truth]]) -> tuple[list[str], list[Query]]:
    """The database and the queries of a `gnd_<name>.pkl`, in its order. A query is named after its photo."""
    try:
        content, queries = load_plain(path), []
        database = dict(enumerate(map(stem, content["imlist"])))
        if len(set(database.values())) < len(database):
            raise ValueError("it lists a photo twice")
        for photo, labels in zip(map(stem, content["qimlist"]), content["gnd"], strict=True):
            settings = truth(labels, lambda rows: frozenset(database[row] for row in rows))
            queries.append(Query(photo, photo, _landmark(settings) or photo, settings, checked_box(labels["bbx"])))
    except Exception as error:  # damaged pickles raise almost anything
        raise UserError(f"{path} is not ground truth as published ({error!r}). Download it again.") from error
    return list(database.values()), queries


def _classic_truth(labels: Any, photos: _Photos) -> dict[str, Truth]:
    junk = photos(labels["junk"])
    return {"all": Truth(photos(labels["ok"]) - junk, junk)}


def _revisited_truth(labels: Any, photos: _Photos) -> dict[str, Truth]:
    easy, hard, junk = (photos(labels[key]) for key in ("easy", "hard", "junk"))
    return {"easy": Truth(easy, junk | hard), "medium": Truth(easy | hard, junk), "hard": Truth(hard, junk | easy)}


def _landmark(settings: dict[str, Truth]) -> str:
    """A photo's name starts with the search term that found it. Among the positives, the landmark's prevails."""
    positives = sorted(set().union(*(truth.positives for truth in settings.values())))
    tags = Counter(tag for name in positives if (tag := name.rpartition("_")[0]) not in _GENERAL_TAGS)
    return max(tags, key=tags.__getitem__, default="").removeprefix("paris_")


def _numbered(queries: list[Query]) -> list[Query]:
    """Under the names that the text files give them: all_souls_1, all_souls_2 and so on."""
    counts: Counter[str] = Counter()
    named = []
    for query in queries:
        counts[query.landmark] += 1
        named.append(replace(query, name=f"{query.landmark}_{counts[query.landmark]}"))
    return named


def _name_among(queries: list[Query], pickled: Query) -> str:
    """The name of the query with the same photo and, if there are several, the same box."""
    same_photo = [query for query in queries if query.photo == pickled.photo]
    return max(same_photo, key=lambda query: query.box == pickled.box, default=pickled).name
