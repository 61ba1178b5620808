"""`--rankings`: another tool's, as a folder of `<query>.txt`, hloc's pairs, Holidays results or a GLDv2 submission."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

from landmark_retrieval.benchmarks import completeness
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol, Query, Ranking
from landmark_retrieval.benchmarks.protocols import open_benchmark
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.scorer import SHOWN, Run
from landmark_retrieval.files import read_lines

Lists = dict[str, dict[str, int]]
"""For each query, the photos that it ranks, best first, and their places."""
_Row = tuple[str, list[str], Iterable[int]]


def run(protocol: Protocol, folder: Path, path: Path, options: EvaluationOptions) -> Run:
    lists = read_lists(path, protocol.key)
    benchmark = open_benchmark(protocol, folder, options.photos, set().union(*lists.values()))
    lists = _by_query(benchmark, lists, path)
    lists = {query: _without(places, benchmark.passed_over) for query, places in lists.items()}
    benchmark = _fitted(benchmark, lists, path, options.subset)
    ranked = set().union(*(lists[query.name] for query in benchmark.queries))
    rankings = (_ranking(query, lists[query.name]) for query in benchmark.queries)
    return Run(benchmark, rankings, {"rankings": str(path)}, ranked=len(ranked))


def read_lists(path: Path, key: Callable[[str], str]) -> Lists:
    """Read rankings in any of the forms, under the names that they have there.

    `key` gives a photo's name in the benchmark.
    """
    if not path.exists():
        raise UserError(f"There are no rankings at {path}.")
    read = _folder if path.is_dir() else _submission if path.suffix.lower() == ".csv" else _text_file
    lists: Lists = {}
    names: dict[str, str] = {}  # one string a photo, however many lists it is in
    for query, given, places in read(path):
        photos = [names.get(name) or names.setdefault(name, key(name)) for name in given]
        if query in lists:
            raise UserError(f"{path} ranks the query {query!r} twice. Keep one.")
        lists[query] = ranked = dict(zip(photos, places, strict=True))
        if len(ranked) < len(photos):
            repeated = (repr(name) for name, count in Counter(photos).items() if count > 1)
            raise UserError(f"{path}: the ranking of {query!r} has repeated names: {some(repeated)}.")
    return lists


def _folder(path: Path) -> Iterator[_Row]:
    for file in sorted(path.rglob("[!.]*.txt")):
        photos = read_lines(file)
        yield file.relative_to(path).as_posix().removesuffix(".txt"), photos, range(len(photos))


def _submission(path: Path) -> Iterator[_Row]:
    for _, (query, images) in read_table(path, ["id", "images"], may_be_blank=["images"]):
        photos = images.split()
        yield query, photos, range(len(photos))


def _text_file(path: Path) -> Iterator[_Row]:
    lines = read_lines(path)
    return _pairs(lines) if all(len(line.split()) == 2 for line in lines) else _result_file(path, lines)


def _pairs(lines: list[str]) -> Iterator[_Row]:
    """`query photo` on each line, with a query's best photo first."""
    lists = defaultdict(list)
    for query, photo in map(str.split, lines):
        lists[query].append(photo)
    return ((query, photos, range(len(photos))) for query, photos in lists.items())


def _result_file(path: Path, lines: list[str]) -> Iterator[_Row]:
    """As in INRIA's scorer, the numbers are the ranks: they may come in any order, and leave gaps."""
    firsts = set()
    for line in lines:
        query, *words = line.split()
        if len(words) % 2 or not all(word.isdecimal() and len(word) < 13 for word in words[::2]):
            raise UserError(f"{path}: a line must be like `query.jpg 0 a.jpg 1 b.jpg`, not {line[:60]!r}.")
        pairs = sorted(zip(map(int, words[::2]), words[1::2], strict=True))
        places = [place for place, _ in pairs]
        if any(a == b for a, b in pairwise(places)):
            raise UserError(f"{path}: the ranking of {query!r} gives two photos the same rank.")
        firsts.update(places[:1])
        yield query, [photo for _, photo in pairs], places
    if firsts and 0 not in firsts:
        raise UserError(f"{path} has no rank 0. Ranks count from 0: renumber them.")


def _by_query(benchmark: Benchmark, lists: Lists, path: Path) -> Lists:
    """The lists under their queries' names. A list may bear its query's name or photo, alone or within more text."""
    shared = Counter(query.photo for query in benchmark.queries)
    known = {query.photo: query.name for query in benchmark.queries if shared[query.photo] == 1}
    known |= {query.name: query.name for query in benchmark.queries}
    key = benchmark.protocol.key
    # Where any list has a query's exact name, the other files are something else, such as the labels.
    matches = [(title, known[key(title)]) for title in lists if key(title) in known]
    if not matches:
        lengths = sorted(set(map(len, known)), reverse=True)
        matches = [(title, query) for title in lists if (query := _query_within(title, known, lengths, path))]
    titles: dict[str, str] = {}
    for title, query in matches:
        if titles.setdefault(query, title) != title:
            raise UserError(f"{path} ranks the query {query!r} twice, as {titles[query]!r} and {title!r}. Keep one.")
    return {query: lists[title] for query, title in titles.items()}


def _query_within(title: str, known: Mapping[str, str], lengths: list[int], path: Path) -> str | None:
    """The query that `title` holds, as `top_keble_1_run2` holds `keble_1`. `keble_12` does not."""
    edges = {0, *(match.end() for match in re.finditer(r"[0-9]+|[^\W0-9_]+|.", title, re.DOTALL))}
    spans: list[tuple[int, int]] = []
    for length in lengths:
        for start in edges:
            end = start + length
            if end in edges and title[start:end] in known and not any(a <= start and end <= b for a, b in spans):
                spans.append((start, end))
    if len(found := sorted({known[title[start:end]] for start, end in spans})) > 1:
        raise UserError(f"{path}: {title!r} could be the ranking of any of {some(found)}. Name it after its query.")
    return found[0] if found else None


def _fitted(benchmark: Benchmark, lists: Lists, path: Path, subset: bool) -> Benchmark:
    """Check the lists against the benchmark, and cut its database to what they show was searched."""
    protocol = benchmark.protocol
    queries = [query for query in benchmark.queries if query.name in lists]
    if not queries:
        wanted = some((query.name for query in benchmark.queries), 3) or "100000"
        raise UserError(f"{path} ranks no query of {benchmark.name}. They have names like {wanted}.")
    database = set(benchmark.database)
    ranked: set[str] = set()
    for query in queries:
        if unknown := [repr(name) for name in lists[query.name] if name not in database]:
            raise UserError(
                f"{path}: the ranking of {query.name!r} names photos that are not in the database of "
                f"{benchmark.name}: {some(unknown)}."
            )
        ranked.update(lists[query.name])
    completeness.refuse_strays(benchmark, path)
    if not ranked:
        raise UserError(f"The rankings in {path} are all empty.")
    if empty := [query.name for query in queries if not lists[query.name]]:
        benchmark = benchmark.noting(f"These rankings are empty, and score 0: {some(empty)}.")
    ranked.update(query.photo for query in queries if query.left_out)
    is_exhaustive = all(
        len(lists[query.name]) + (query.left_out and query.photo not in lists[query.name]) == len(ranked)
        for query in queries
    )
    if subset:
        # A positive that a short list never reached was not absent: dropping it would raise the score.
        if not is_exhaustive and not ranked <= benchmark.files.keys():
            raise UserError(
                f"The lists in {path} stop early, so they do not tell which photos were searched. "
                "Leave out --subset, or name the folder of those photos with --photos."
            )
        return benchmark.keeping(ranked if is_exhaustive else benchmark.files, lists)
    if (
        protocol.whole
        and (benchmark.listed or not benchmark.labels_known)
        and not completeness.has_all_photos(benchmark)
    ):
        raise UserError(
            f"{benchmark.name} needs {protocol.list_file} in its folder, listing all {protocol.whole.photos:,} photos."
        )
    completeness.require_queries(benchmark, lists, path)
    if is_exhaustive:
        return replace(benchmark, database=sorted(ranked), before=benchmark.before or benchmark.size)
    return replace(benchmark, searched_all=True)


def _ranking(query: Query, places: dict[str, int]) -> Ranking:
    """A query's list, without its own photo where the protocol takes that out."""
    places = _without(places, {query.photo}) if query.left_out else places
    return Ranking(places, list(islice(places, SHOWN)))


def _without(places: dict[str, int], photos: Iterable[str]) -> dict[str, int]:
    """A list in which those behind `photos` have moved up."""
    if not (gaps := {name: places[name] for name in places.keys() & photos}):
        return places
    taken = sorted(gaps.values())
    return {name: place - bisect(taken, place) for name, place in places.items() if name not in gaps}
