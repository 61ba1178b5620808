"""The table of benchmarks: how each is read and scored, and what it holds when it is whole."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from landmark_retrieval.benchmarks import locating, metrics, oxford_paris, readers
from landmark_retrieval.benchmarks.ground_truth import Benchmark, digest
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.errors import UserError, some

Metric = Callable[[np.ndarray, int], float]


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
        read: From its folder, and the names of the photos that were seen.
        whole: None for a user's own photos, which are known by their paths and shown as a viewer would.
        list_file: The file that names all its photos.
        headline: The setting whose mAP is the result's `map`.
        folders: If it has these sub-folders, only they hold its photos.
    """

    title: str
    read: Callable[[Path, Collection[str]], Benchmark]
    whole: PublishedCounts | None
    list_file: str = ""
    ap: Metric = metrics.trapezoidal_ap
    ap_name: str = "mAP"
    extras: Mapping[str, Metric] = field(default_factory=dict)
    settings: tuple[str, ...] = ("all",)
    headline: str = "all"
    folders: tuple[str, ...] = ()

    @property
    def as_stored(self) -> bool:
        return self.whole is not None

    @property
    def key(self) -> Callable[[str], str]:
        """From a photo's name in another tool's file to its name here."""
        return locating.stem if self.whole else locating.posix


def _classic(title: str, city: oxford_paris.City, whole: PublishedCounts) -> Protocol:
    return Protocol(title, partial(oxford_paris.read_classic, city), whole, f"gnd_r{city.name}.pkl")


def _revisited(title: str, city: oxford_paris.City, whole: PublishedCounts) -> Protocol:
    return replace(
        _classic(title, city, whole),
        read=partial(oxford_paris.read_revisited, city),
        extras={f"mP@{k}": partial(metrics.precision_at, k=k) for k in (1, 5, 10)},
        settings=("easy", "medium", "hard"),
        headline="medium",
    )


PROTOCOLS = {
    "oxford5k": _classic(
        "Oxford", oxford_paris.OXFORD, PublishedCounts(55, 5063, "e30399f3c9f7ab3f", "99cd7ca7cce3affa")
    ),
    "paris6k": _classic("Paris", oxford_paris.PARIS, PublishedCounts(55, 6392, "1362c2a7a13592e5", "e4c43c95a0bea351")),
    "roxford5k": _revisited(
        "ROxford", oxford_paris.OXFORD, PublishedCounts(70, 4993, "c6478d289c02f1cf", "8d50f79a27d84402")
    ),
    "rparis6k": _revisited(
        "RParis", oxford_paris.PARIS, PublishedCounts(70, 6322, "d6adcab24ea7ee3b", "415cb0ed62a2c4f1")
    ),
    "holidays": Protocol(
        "Holidays",
        readers.read_holidays,
        PublishedCounts(500, 1491, "9ab8e6850ba84688", "0d258dec21d48299"),
        "holidays_images.dat",
    ),
    "gldv2": Protocol(
        "GLDv2",
        readers.read_gldv2,
        PublishedCounts(1129, 761_757),
        "index.csv",
        ap=partial(metrics.ap_at, k=100),
        ap_name="mAP@100",
        settings=("public", "private"),
        headline="private",
        folders=("index", "test"),
    ),
    "folder": Protocol(
        "folder",
        readers.read_classes,
        None,
        ap=metrics.average_precision,
        extras={f"Recall@{k}": partial(metrics.recall_at, k=k) for k in (1, 5, 10)},
    ),
}

_PAPER_ROWS = [
    f"Vaccaro et al. 2020: {row}"
    for row in ("NetVLAD baseline", "both pools, 336 px", "both pools, 224 + 336 + 504 px")
]
PUBLISHED = {
    "oxford5k": dict(zip(_PAPER_ROWS, (71.6, 83.0, 83.8), strict=True)),
    "paris6k": dict(zip(_PAPER_ROWS, (79.7, 88.4, 89.3), strict=True)),
    "holidays": {f"{row}, turned upright": x for row, x in zip(_PAPER_ROWS, (87.5, 92.3, 93.2), strict=True)},
}


def open_benchmark(name: str, folder: Path, photos: Path | None = None, named: Iterable[str] = ()) -> Benchmark:
    """Read a benchmark and find its photos. `named` are photos that are known to exist, on disk or not."""
    protocol = PROTOCOLS[name]
    if protocol.whole is None:
        return protocol.read(folder, ())
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. `download {name}` fetches the benchmark.")
    own = folder / name if (folder / name).is_dir() else folder
    paths = _list(protocol, photos or own)
    if not paths and not photos and own != folder:
        paths = _list(protocol, folder)
    on_disk = set(map(locating.stem, paths))
    benchmark = protocol.read(own, on_disk.union(map(locating.stem, named)))
    wanted = benchmark.photos()
    benchmark = replace(benchmark, files=locating.files_by_name(paths, wanted))
    if benchmark.files and (others := sorted(on_disk - wanted)):
        return benchmark.noting(f"Other photos in the folder are no part of {name}: {some(others, 3)}.")
    return benchmark


def _list(protocol: Protocol, root: Path) -> list[str]:
    roots = [root / name for name in protocol.folders if (root / name).is_dir()] or [root]
    return [f"{folder}/{name}" for folder in map(Path.resolve, roots) for name in list_photos(folder)]


def has_all_photos(benchmark: Benchmark) -> bool:
    """Whether its database is the published one, name for name."""
    whole = PROTOCOLS[benchmark.name].whole
    return whole is not None and (
        len(benchmark.database) == whole.photos and whole.names in (None, digest(benchmark.database))
    )


def checked(
    benchmark: Benchmark,
    photos: Collection[str],
    queries: Collection[str],
    where: object,
    subset: bool,
    queries_where: object = None,
) -> Benchmark:
    """The benchmark, given which of its photos and queries `where` has. Only a `subset` may lack any."""
    protocol, name = PROTOCOLS[benchmark.name], benchmark.name
    whole, remedy = protocol.whole, "Add them, or pass --subset to score what is there."
    present = sum(photo in photos for photo in benchmark.database)
    if not present:
        raise UserError(f"{where} has none of the photos of {name}. If they are elsewhere, pass --photos.")
    refuse_strays(benchmark, where)
    if subset:
        return benchmark.keeping(photos, queries)
    total = whole.photos if whole else (benchmark.before or benchmark.size)[1]
    if present < total:
        missing = some(photo for photo in benchmark.database if photo not in photos)
        named = f": {missing}" if missing and benchmark.listed else ""
        raise UserError(
            f"{where} has {present:,} of the {total:,} photos of {name}; {total - present:,} are missing{named}. "
            + remedy
        )
    require_queries(benchmark, queries, queries_where or where)
    return benchmark


def refuse_strays(benchmark: Benchmark, where: object) -> None:
    """Without a list, a stray photo named like the others shows only in the count or the hash."""
    protocol = PROTOCOLS[benchmark.name]
    if protocol.whole and len(benchmark.database) >= protocol.whole.photos and not has_all_photos(benchmark):
        raise UserError(
            f"{where} gives {len(benchmark.database):,} photos, which are not the {protocol.whole.photos:,} of "
            f"{benchmark.name}. Put {protocol.list_file}, as published, beside the labels to tell them apart."
        )


def require_queries(benchmark: Benchmark, queries: Collection[str], where: object) -> None:
    whole, remedy = PROTOCOLS[benchmark.name].whole, "or pass --subset to score the rest."
    if missing := [query.name for query in benchmark.queries if query.name not in queries]:
        raise UserError(f"{where} is missing queries of {benchmark.name}: {some(missing)}. Add them, {remedy}")
    if whole and len(benchmark.queries) != whole.queries:
        raise UserError(
            f"The ground truth has {len(benchmark.queries):,} queries, and {benchmark.name} has "
            f"{whole.queries:,}. Download it again, {remedy}"
        )
