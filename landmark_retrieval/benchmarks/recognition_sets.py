"""Recognition: name each query's landmark, or none. On a user's own photos, and on Google Landmarks v2."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from landmark_retrieval.benchmarks.copies import noting_copied_queries
from landmark_retrieval.benchmarks.gldv2_retrieval import read_solution
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol, Query, Truth
from landmark_retrieval.benchmarks.labelled_folder import read_apart
from landmark_retrieval.benchmarks.locating import find
from landmark_retrieval.benchmarks.two_parts import files_on_disk, require_parts
from landmark_retrieval.data import gldv2_training
from landmark_retrieval.errors import UserError, some

_SOLUTION = "recognition_solution_v2.1.csv"


def _read_own(protocol: Protocol, folder: Path, seen: Collection[str] = ()) -> Benchmark:
    """A query without a label, or with one that the database lacks, shows no landmark."""
    benchmark = read_apart(protocol, *require_parts(folder))
    if twice := [query.name for query in benchmark.queries if query.left_out]:
        raise UserError(f"{folder} has queries that are also in the database: {some(twice, 3)}. Keep each in one.")
    queries = [
        replace(
            query,
            shows=frozenset([query.landmark] if query.count("all") else []),
            landmark=query.landmark or query.name,
        )
        for query in benchmark.queries
    ]
    return noting_copied_queries(replace(benchmark, queries=queries))


def _read_gldv2_queries(protocol: Protocol, folder: Path) -> Benchmark:
    if (solution := next(find(folder, _SOLUTION), None)) is None:
        raise UserError(f"{folder} has no {_SOLUTION}. `download gldv2 --split recognition` fetches it.")
    queries, ignored = [], set()
    truths = {setting: {setting: Truth(frozenset())} for setting in protocol.settings}
    for _, photo, landmarks, setting in read_solution(solution, "landmarks"):
        if setting == "ignored":
            ignored.add(photo)
        else:
            name, shows = f"test/{gldv2_training.photo_name(photo)}", frozenset(landmarks)
            queries.append(Query(name, name, min(shows, default=name), truths[setting], shows=shows))
    root = folder.absolute()
    files = files_on_disk(root, (query.photo for query in queries))
    return Benchmark(protocol, [], queries, root=root, files=files, passed_over=frozenset(ignored))


def _read_gldv2(protocol: Protocol, folder: Path, seen: Collection[str]) -> Benchmark:
    """The database is the clean training set."""
    benchmark = _read_gldv2_queries(protocol, folder)
    if not gldv2_training.is_root(folder):
        raise UserError(f"{folder} lacks GLDv2's training set, whose photos carry the labels. Run `download gldv2`.")
    labels, absent = {}, 0
    prefix = "" if gldv2_training.photo_folder(folder) == folder else "train/"
    for landmark, names, missing in gldv2_training.read_classes(folder, clean=True):
        labels.update(dict.fromkeys((prefix + name for name in names), landmark))
        absent += missing
    files = {**benchmark.files, **{name: f"{benchmark.root}/{name}" for name in labels}}
    before = len(benchmark.queries), len(labels) + absent
    return replace(benchmark, database=sorted(labels), labels=labels, files=files, before=before)


OWN = Protocol(
    name="recognition",
    title="recognition",
    reader=_read_own,
    read_answers=_read_own,
    ap_name="GAP",
    scores_every_query=True,
)
GLDV2 = replace(
    OWN,
    name="gldv2-recognition",
    title="GLDv2-recognition",
    reader=_read_gldv2,
    read_answers=_read_gldv2_queries,
    settings=("public", "private"),
    headline="private",
)
