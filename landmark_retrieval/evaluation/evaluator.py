"""From a benchmark's folder and the user's choices to rankings: by lists, by descriptors or by our model.

The modules that need torch are imported only where a model has to run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Query
from landmark_retrieval.benchmarks.protocols import PROTOCOLS, checked, open_benchmark
from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation import descriptor_files, ranked_lists
from landmark_retrieval.evaluation.distractors import open_distractors
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.ranks import NamedDescriptors, Reorder, search
from landmark_retrieval.evaluation.scorer import SHOWN, Run
from landmark_retrieval.ranking.reranking import Reranker

if TYPE_CHECKING:
    from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache

_BOXES, _WHOLE, _AS_GIVEN = "cropped to their boxes", "whole photos", "as given"


@dataclass(frozen=True)
class _Described:
    """A benchmark's descriptors. `keeper` has the model that made them, if that is ours."""

    benchmark: Benchmark
    queries: NamedDescriptors
    database: NamedDescriptors
    protocol: dict[str, str]
    descriptor_cache: "DescriptorCache | None" = None
    turns: Mapping[str, int] = field(default_factory=dict)


def runs(names: Sequence[str], folder: Path, options: EvaluationOptions) -> Iterator[Run]:
    """Each benchmark's rankings. Under torchrun, every process calls this."""
    if options.rankings:
        return (_from_lists(name, folder, options.rankings, options) for name in names)
    if options.descriptors:
        content = descriptor_files.read_descriptor_file(options.descriptors)
        return (_searched(_from_given(name, folder, content, options), options) for name in names)
    assert options.model
    from landmark_retrieval.evaluation import model_descriptors

    # Every benchmark is checked before the first is described, which may take hours.
    benchmarks = [_on_disk(open_benchmark(name, folder, options.photos), folder, options) for name in names]
    turns = model_descriptors.read_turns(options.turns, benchmarks) if options.turns else {}
    descriptor_cache = model_descriptors.open_model(options.model, options)
    return (_searched(_from_model(benchmark, descriptor_cache, turns, options), options) for benchmark in benchmarks)


def _from_lists(name: str, folder: Path, path: Path, options: EvaluationOptions) -> Run:
    lists = ranked_lists.read_lists(path, PROTOCOLS[name].key)
    benchmark = open_benchmark(name, folder, options.photos, set().union(*lists.values()))
    benchmark = ranked_lists.fitted(benchmark, lists, path, options.subset)
    ranked = set().union(*(lists[query.name] for query in benchmark.queries))
    rankings = (ranked_lists.ranking(query, lists[query.name], SHOWN) for query in benchmark.queries)
    return Run(benchmark, rankings, {"rankings": str(path)}, ranked=len(ranked))


def _on_disk(benchmark: Benchmark, folder: Path, options: EvaluationOptions) -> Benchmark:
    queries = {query.name for query in benchmark.queries if query.photo in benchmark.files}
    return checked(benchmark, benchmark.files, queries, options.photos or folder, options.subset)


def _from_model(
    benchmark: Benchmark, descriptor_cache: "DescriptorCache", turns: Mapping[str, int], options: EvaluationOptions
) -> _Described:
    from landmark_retrieval.evaluation import model_descriptors

    box = benchmark.has_boxes and options.box is not False
    turns = {name: quarters for name, quarters in turns.items() if name in benchmark.files}
    benchmark, queries, database = model_descriptors.describe(benchmark, descriptor_cache, turns, box, options.subset)
    protocol = {
        "model": str(options.model),
        "queries": _BOXES if box else _WHOLE,
        "photos": _frame(PROTOCOLS[benchmark.name].as_stored) + (f", {len(turns):,} turned" if turns else ""),
        **model_descriptors.model_protocol(descriptor_cache),
    }
    return _Described(
        model_descriptors.noting_overlap(benchmark, descriptor_cache),
        queries,
        database,
        protocol,
        descriptor_cache,
        turns,
    )


def _from_given(
    name: str, folder: Path, content: descriptor_files.DescriptorFile, options: EvaluationOptions
) -> _Described:
    benchmark = open_benchmark(name, folder, options.photos, content.names or ())
    if content.names is None and options.subset:
        benchmark = _on_disk(benchmark, folder, options)
    rows = descriptor_files.database_rows(content, benchmark)
    apart = (
        descriptor_files.read_descriptor_file(options.query_descriptors)
        if options.query_descriptors
        else content.queries
    )
    if options.box is not None and (apart or (options.box and not content.store)):
        raise UserError("How these query descriptors were cropped is settled. Leave out --box and --no-box.")
    if content.store and not apart:
        return _from_store(benchmark, content, rows, options)
    query_rows = (
        descriptor_files.query_rows(apart, benchmark) if apart else descriptor_files.photo_rows(rows, benchmark)
    )
    source = apart or content
    benchmark = checked(benchmark, rows, query_rows, content.path, options.subset, source.path)
    queries = source.part([query.name for query in benchmark.queries], query_rows)
    protocol = {"descriptors": str(content.path), "queries": _AS_GIVEN if apart else _WHOLE}
    return _Described(benchmark, queries, content.part(benchmark.database, rows), protocol)


def _from_store(
    benchmark: Benchmark, content: descriptor_files.DescriptorFile, rows: dict[str, int], options: EvaluationOptions
) -> _Described:
    """A store holds whole photos, so the model that it carries describes any query boxes."""
    from landmark_retrieval.evaluation import model_descriptors

    assert content.store
    store, box = content.store, benchmark.has_boxes and options.box is not False
    files = {name: f"{store.root}/{store.names[row]}" for name, row in rows.items()}
    benchmark = replace(benchmark, files={**files, **benchmark.files})
    present = descriptor_files.photo_rows(dict.fromkeys(benchmark.files, 0) if box else rows, benchmark)
    benchmark = checked(benchmark, rows, present, store.path, options.subset)
    descriptor_cache, names = (
        model_descriptors.open_model(store.path, options),
        [query.name for query in benchmark.queries],
    )
    queries = model_descriptors.describe_boxes(benchmark, descriptor_cache) if box else content.part(names, present)
    protocol = {
        "descriptors": str(store.path),
        "queries": _BOXES if box else _WHOLE,
        "photos": _frame(store.as_stored),
        **model_descriptors.model_protocol(descriptor_cache),
        "precision": ", ".join(store.precisions),
    }
    database = content.part(benchmark.database, rows)
    return _Described(
        model_descriptors.noting_overlap(benchmark, descriptor_cache), queries, database, protocol, descriptor_cache
    )


def _frame(as_stored: bool) -> str:
    return "as stored" if as_stored else "as a viewer shows them"


def _searched(described: _Described, options: EvaluationOptions) -> Run:
    benchmark, descriptor_cache, protocol = described.benchmark, described.descriptor_cache, dict(described.protocol)
    parts = [described.database]
    if options.distractors:
        benchmark, part = open_distractors(options.distractors, benchmark, descriptor_cache)
        parts.append(part)
        protocol["distractors"] = str(options.distractors)
    protocol["re-ranking"] = options.rerank or "none"
    whole_queries = benchmark.has_boxes and protocol["queries"] == _WHOLE
    run = Run(benchmark, (), protocol, whole_queries, parts[1].names if parts[1:] else (), turns=described.turns)
    if options.rerank is None:
        return replace(run, rankings=search(benchmark, described.queries, parts, SHOWN))
    if descriptor_cache is None and Reranker.needs_photos(options.rerank):
        raise UserError(f"--rerank {options.rerank} looks at the photos again, so it needs --model or a store.")
    reranker = Reranker(options.rerank, descriptor_cache.describer if descriptor_cache else None)
    reorder = _reorder(reranker, run, Reranker.needs_photos(options.rerank))
    return replace(run, rankings=search(benchmark, described.queries, parts, reranker.depth, reorder))


def _reorder(reranker: Reranker, run: Run, needs_photos: bool) -> Reorder:
    """The re-ranker is given descriptors and photos, never labels."""

    def reorder(query: Query, vector: np.ndarray, shortlist: np.ndarray, names: list[str]) -> np.ndarray:
        if not needs_photos:
            return reranker(vector, shortlist)[0]
        query_photo = run.photo(query.photo, None if run.whole_queries else query.box)
        return reranker(vector, shortlist, query_photo, [run.photo(name) for name in names])[0]

    return reorder
