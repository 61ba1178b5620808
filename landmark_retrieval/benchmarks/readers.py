"""Readers of Holidays, Google Landmarks v2 retrieval, and a user's own classes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Query, Truth
from landmark_retrieval.benchmarks.locating import find, posix, stem
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.data.labelled import read_labelled, table_labels
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import read_lines

HOLIDAYS_PHOTO = re.compile("1[0-4][0-9]{4}")
_GLDV2_ID = re.compile("[0-9a-f]{16}")
_SOLUTION = "retrieval_solution_v2.1.csv"


def read_holidays(folder: Path, seen: Collection[str]) -> Benchmark:
    """The labels are in the names: each hundred is a scene, and its first photo the query."""
    if listing := next(find(folder, "holidays_images.dat"), None):
        names = set(map(stem, read_lines(listing)))
        if not names:
            raise UserError(f"{listing} is empty. Restore it, or delete it.")
        if strange := sorted(name for name in names if not HOLIDAYS_PHOTO.fullmatch(name)):
            raise UserError(f"{listing} must list a photo a line, like 100000.jpg, not {some(map(repr, strange))}.")
    else:
        names = set(filter(HOLIDAYS_PHOTO.fullmatch, seen))
    scenes = defaultdict(set)
    for name in names:
        scenes[f"{name[:4]}00"].add(name)
    queries = [
        Query(first, first, first, {"all": Truth(frozenset(scene))}, left_out=True)
        for first, scene in sorted(scenes.items())
    ]
    database = sorted(names | scenes.keys())
    return Benchmark("holidays", database, queries, listed=bool(listing), labels_known=bool(listing))


def read_gldv2(folder: Path, seen: Collection[str]) -> Benchmark:
    if (solution := next(find(folder, _SOLUTION), None)) is None:
        raise UserError(f"{folder} has no {_SOLUTION}. `download gldv2 --split retrieval` fetches it.")
    queries, tests = [], set()
    for line, (name, images, usage) in read_table(solution, ["id", "images", "usage"], may_be_blank=["images"]):
        where, setting = f"{solution}, line {line}", usage.lower()
        if setting not in ("public", "private", "ignored"):
            raise UserError(f"{where}: the usage must be Public, Private or Ignored, not {usage!r}.")
        if name in tests:
            raise UserError(f"{where}: the id {name!r} comes twice. Keep one.")
        tests.add(name)
        if setting != "ignored" and images not in ("", "None"):
            positives = frozenset(_gldv2_id(photo, where) for photo in images.split())
            # Queries of one landmark have the same positives, so one of those stands for it.
            queries.append(Query(_gldv2_id(name, where), name, min(positives), {setting: Truth(positives)}))
    if not queries:
        raise UserError(f"{solution} has no Public or Private query. Download it again.")
    labelled = set().union(*(query.labelled() for query in queries))
    if (index := next(find(folder, "index.csv"), None)) is None:
        database = sorted(labelled | set(filter(_GLDV2_ID.fullmatch, seen)) - tests)
        return Benchmark("gldv2", database, queries, listed=False)
    ids = {_gldv2_id(name, f"{index}, line {line}"): None for line, (name,) in read_table(index, ["id"])}
    if unknown := sorted(labelled - ids.keys()):
        raise UserError(f"{solution} names photos that {index} lacks: {some(unknown)}. Download both again.")
    return Benchmark("gldv2", list(ids), queries)


def _gldv2_id(name: str, where: str) -> str:
    if not _GLDV2_ID.fullmatch(name):
        raise UserError(
            f"{where}: {name[:40]!r} is not an id of 16 hex digits. "
            "Spreadsheets turn some ids into numbers: use the file as it was published."
        )
    return name


def read_classes(data: Path, seen: Collection[str]) -> Benchmark:
    """Every photo is a query against the rest, unless it is alone in its class."""
    labelled = read_labelled(data)
    files: dict[str, str] = {}
    queries = []
    for label, landmark in enumerate(labelled.classes):
        paths = [labelled.path(photo) for photo in labelled.members(label)]
        members = {posix(os.path.relpath(path, labelled.root)): str(path) for path in paths}
        files |= members
        truth = {"all": Truth(frozenset(members))}
        queries += [Query(name, name, landmark, truth, left_out=True) for name in members if len(members) > 1]
    if not queries:
        raise UserError(f"No class in {data} has two photos, so there is nothing to find.")
    # Training passes over photos that a CSV file lists and the disk lacks. Here they make the rest a subset.
    sizes = Counter(table_labels(data).values()).values() if data.is_file() else None
    before = (sum(size for size in sizes if size > 1), sum(sizes)) if sizes else None
    return Benchmark("folder", list(files), queries, before=before, files=files)
