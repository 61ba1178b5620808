"""INRIA Holidays (Jégou, Douze and Schmid, 2008)."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol, PublishedCounts, Query, Truth
from landmark_retrieval.benchmarks.locating import find, stem
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.data.downloads.data_set import DataSet, Source
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_lines

_INRIA = "ftp://ftp.inrialpes.fr/pub/lear/douze/data", "http://pascal.inrialpes.fr/data/holidays"
_PHOTO = re.compile("1[0-4][0-9]{4}")
_QUARTERS = {"0": 0, "90": 1, "180": 2, "270": 3, "-90": 3, "-180": 2, "-270": 1}


def _read(protocol: Protocol, folder: Path, seen: Collection[str]) -> Benchmark:
    """The labels are in the names: each hundred is a scene, and its first photo the query."""
    if listing := next(find(folder, protocol.list_file), None):
        names = set(map(stem, read_lines(listing)))
        if not names:
            raise UserError(f"{listing} is empty. Restore it, or delete it.")
        if strange := sorted(name for name in names if not _PHOTO.fullmatch(name)):
            raise UserError(f"{listing} must list a photo a line, like 100000.jpg, not {some(map(repr, strange))}.")
    else:
        names = set(filter(_PHOTO.fullmatch, seen))
    scenes = defaultdict(set)
    for name in names:
        scenes[f"{name[:4]}00"].add(name)
    queries = [
        Query(first, first, first, {"all": Truth(frozenset(scene))}, left_out=True)
        for first, scene in sorted(scenes.items())
    ]
    database = sorted(names | scenes.keys())
    return Benchmark(protocol, database, queries, listed=bool(listing), labels_known=bool(listing))


def _read_turns(path: Path, benchmark: Benchmark) -> dict[str, int]:
    """Quarter turns clockwise of the photos on disk, from a CSV file of photo and degrees."""
    turns: dict[str, int] = {}
    for line, (name, degrees) in read_table(path, [("photo", "name", "file", "image"), "degrees"]):
        where, photo = f"{path}, line {line}", stem(name)
        if (quarters := _QUARTERS.get(degrees.removesuffix(".0"))) is None:
            raise UserError(f"{where}: degrees must be 0, 90, 180 or 270, clockwise, not {degrees!r}.")
        if photo not in benchmark.files and not (benchmark.before and _PHOTO.fullmatch(photo)):
            raise UserError(f"{where}: {name!r} is not a photo of holidays.")
        if turns.setdefault(photo, quarters) != quarters:
            raise UserError(f"{where}: {name!r} has another turn above. Keep one.")
    if not turns:
        raise UserError(f"{path} lists no photos.")
    return {photo: quarters for photo, quarters in turns.items() if quarters and photo in benchmark.files}


PROTOCOL = Protocol(
    name="holidays",
    title="Holidays",
    reader=_read,
    whole=PublishedCounts(500, 1491, "9ab8e6850ba84688", "0d258dec21d48299"),
    published={
        "Vaccaro et al. 2020: NetVLAD baseline, turned upright": 87.5,
        "Vaccaro et al. 2020: both pools, 336 px, turned upright": 92.3,
        "Vaccaro et al. 2020: both pools, 224 + 336 + 504 px, turned upright": 93.2,
    },
    download=DataSet((Source("jpg1.tar.gz", _INRIA), Source("jpg2.tar.gz", _INRIA))),
    list_file="holidays_images.dat",
    read_turns=_read_turns,
)
