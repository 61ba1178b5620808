"""Readers of Oxford and Paris, classic and Revisited."""

import math
import pickle
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Query, Truth
from landmark_retrieval.benchmarks.locating import find, stem
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_lines, read_text


@dataclass(frozen=True)
class City:
    """A photo collection: its classic benchmark, the archive of its labels, and its photos' names."""

    name: str
    archive: str
    photo: re.Pattern[str]
    corrupt: frozenset[str] = frozenset()


_OXFORD_TAGS = (
    "all_souls|ashmolean|balliol|bodleian|christ_church|cornmarket|hertford|jesus|keble|magdalen|new|oriel|"
    "oxford|pitt_rivers|radcliffe_camera|trinity|worcester"
)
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
OXFORD = City("oxford5k", "gt_files_170407.tgz", re.compile(rf"({_OXFORD_TAGS})_[0-9]{{6}}"))
PARIS = City(
    "paris6k",
    "paris_120310.tgz",
    re.compile("paris_[a-z]+_[0-9]{6}"),
    frozenset(f"paris_{tag}_{number:06}" for tag, numbers in _PARIS_CORRUPT.items() for number in numbers),
)
_GENERAL_TAGS = "oxford", "paris_general"


def read_classic(city: City, folder: Path, seen: Collection[str]) -> Benchmark:
    """The labels name only some photos. The rest are those of Revisited's list or, without it, those seen."""
    queries = [_classic_query(path) for path in _query_files(city, folder)]
    labelled = set().union(*(query.labelled() for query in queries))
    if (path := _find_pickle(city, folder)) is None:
        others = {name for name in seen if city.photo.fullmatch(name)} - city.corrupt
        return Benchmark(city.name, sorted(labelled | others), queries, listed=False)
    photos = _revisited(city, path).photos()
    if unknown := sorted(labelled - photos):
        raise UserError(f"The ground truth in {folder} names photos that {path} lacks: {some(map(repr, unknown))}.")
    return Benchmark(city.name, sorted(photos), queries)


def read_revisited(city: City, folder: Path, seen: Collection[str]) -> Benchmark:
    if (path := _find_pickle(city, folder)) is None:
        raise UserError(f"{folder} has no gnd_r{city.name}.pkl. `download r{city.name}` fetches it.")
    return _revisited(city, path)


def _query_files(city: City, folder: Path) -> list[Path]:
    for first in find(folder, "*_query.txt"):
        if stem(read_text(first).strip().partition(" ")[0]).startswith("paris_") == (city is PARIS):
            # A query whose own file was lost must be missed, not passed over.
            names = {path.name.rpartition("_")[0] for path in first.parent.glob("[!.]*_junk.txt")}
            names |= {path.name.rpartition("_")[0] for path in first.parent.glob("[!.]*_query.txt")}
            return [first.with_name(f"{name}_query.txt") for name in sorted(names)]
    raise UserError(
        f"{folder} has no {city.name} ground truth (<query>_query.txt and so on). "
        f"Unpack {city.archive} there, or run `download {city.name}`."
    )


def _classic_query(path: Path) -> Query:
    name = path.name.removesuffix("_query.txt")
    try:
        photo, *corners = read_text(path).split()
        box = _box(corners)
    except ValueError as error:
        raise UserError(f"{path} must hold a photo's name and its box, as x1 y1 x2 y2.") from error
    good, ok, junk = (
        frozenset(map(stem, read_lines(path.with_name(f"{name}_{kind}.txt")))) for kind in ("good", "ok", "junk")
    )
    if not (positives := (good | ok) - junk):
        raise UserError(f"The query {name} has no good or ok photo in {path.parent}. Unpack the labels again.")
    return Query(name, stem(photo), name.rpartition("_")[0] or name, {"all": Truth(positives, junk)}, box)


def _box(corners: list[Any]) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = map(float, corners)
    if not (x1 < x2 and y1 < y2 and math.isfinite(x1 + y1 + x2 + y2)):
        raise ValueError("a box is empty")
    return x1, y1, x2, y2


def _find_pickle(city: City, folder: Path) -> Path | None:
    """Revisited shares the classic photos, so its labels are often kept in a folder beside theirs."""
    file = f"gnd_r{city.name}.pkl"
    beside = (folder.resolve().parent / name / file for name in ("revisited", f"r{city.name}"))
    return next(chain(find(folder, file), filter(Path.is_file, beside)), None)


class _PlainData(pickle.Unpickler):
    """Without classes and functions, a pickle can only build lists, dictionaries, strings and numbers."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _revisited(city: City, path: Path) -> Benchmark:
    try:
        with path.open("rb") as file:
            content = _PlainData(file).load()
        database = dict(enumerate(map(stem, content["imlist"])))
        pairs = zip(content["qimlist"], content["gnd"], strict=True)
        queries = [_revisited_query(stem(photo), labels, database) for photo, labels in pairs]
    except Exception as error:  # damaged pickles raise almost anything
        raise UserError(f"{path} is not Revisited ground truth as published ({error!r}). Download it again.") from error
    return Benchmark(f"r{city.name}", list(database.values()), queries)


def _revisited_query(photo: str, labels: dict[str, Any], database: dict[int, str]) -> Query:
    easy, hard, junk = (frozenset(database[index] for index in labels[key]) for key in ("easy", "hard", "junk"))
    truth = {"easy": Truth(easy, junk | hard), "medium": Truth(easy | hard, junk), "hard": Truth(hard, junk | easy)}
    # A name starts with the search term that found the photo. Among the positives, the landmark's prevails.
    tags = Counter(tag for name in sorted(easy | hard) if (tag := name.rpartition("_")[0]) not in _GENERAL_TAGS)
    landmark = max(tags, key=tags.__getitem__, default="").removeprefix("paris_") or photo
    return Query(photo, photo, landmark, truth, _box(labels["bbx"]))
