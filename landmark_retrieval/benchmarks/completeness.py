"""Whether what is scored is the whole benchmark. Only `--subset` may lack photos or queries."""

from collections.abc import Collection

from landmark_retrieval.benchmarks.ground_truth import Benchmark, digest
from landmark_retrieval.errors import UserError, some


def has_all_photos(benchmark: Benchmark) -> bool:
    """Whether its database is the published one, name for name."""
    whole = benchmark.protocol.whole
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
    whole, name = benchmark.protocol.whole, benchmark.name
    present = sum(photo in photos for photo in benchmark.database)
    if not present:
        remedy = "If they are elsewhere, pass --photos" if whole else f"They have names like {benchmark.database[0]}"
        raise UserError(f"{where} has none of the photos of {name}. {remedy}.")
    refuse_strays(benchmark, where)
    if subset:
        return benchmark.keeping(photos, queries)
    total = whole.photos if whole else (benchmark.before or benchmark.size)[1]
    if present < total:
        missing = some(photo for photo in benchmark.database if photo not in photos)
        named = f": {missing}" if missing and benchmark.listed else ""
        raise UserError(
            f"{where} has {present:,} of the {total:,} photos of {name}; {total - present:,} are missing{named}. "
            "Add them, or pass --subset to score what is there."
        )
    require_queries(benchmark, queries, queries_where or where)
    return benchmark


def on_disk(benchmark: Benchmark, where: object, subset: bool) -> Benchmark:
    """`checked`, for the photos that are on disk."""
    queries = {query.name for query in benchmark.queries if query.photo in benchmark.files}
    return checked(benchmark, benchmark.files, queries, where, subset)


def refuse_strays(benchmark: Benchmark, where: object) -> None:
    """Without a list, a stray photo named like the others shows only in the count or the hash."""
    protocol = benchmark.protocol
    if protocol.whole and len(benchmark.database) >= protocol.whole.photos and not has_all_photos(benchmark):
        raise UserError(
            f"{where} gives {len(benchmark.database):,} photos, which are not the {protocol.whole.photos:,} of "
            f"{benchmark.name}. Put {protocol.list_file}, as published, beside the labels to tell them apart."
        )


def require_queries(benchmark: Benchmark, queries: Collection[str], where: object) -> None:
    whole, remedy = benchmark.protocol.whole, "or pass --subset to score the rest."
    if missing := [query.name for query in benchmark.queries if query.name not in queries]:
        raise UserError(f"{where} is missing queries of {benchmark.name}: {some(missing)}. Add them, {remedy}")
    if whole and len(benchmark.queries) != whole.queries:
        raise UserError(
            f"The ground truth has {len(benchmark.queries):,} queries, and {benchmark.name} has "
            f"{whole.queries:,}. Download it again, {remedy}"
        )
