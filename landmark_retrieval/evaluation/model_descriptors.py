"""`--model`: a benchmark's descriptors from our model. Importing this imports torch."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache as memoised
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.benchmarks.completeness import on_disk
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol
from landmark_retrieval.benchmarks.protocols import open_benchmark
from landmark_retrieval.data.photos.reading import Photo
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.ranks import NamedDescriptors
from landmark_retrieval.evaluation.searching import BOXES, WHOLE, Described
from landmark_retrieval.evaluation.training_overlap import noting_overlap
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.backbones.foreign import require_feature_map
from landmark_retrieval.models.model import PREPROCESSING, Model
from landmark_retrieval.models.model_sources import ModelSource, as_model, name_of, resolve_together
from landmark_retrieval.ranking.reranking import Reranker


def describe_all(
    protocols: Sequence[Protocol], folder: Path, source: ModelSource, options: EvaluationOptions
) -> Iterator[Described]:
    """Every benchmark is checked before the first is described, which may take hours."""
    benchmarks = [
        on_disk(open_benchmark(protocol, folder, options.photos), options.photos or folder, options.subset)
        for protocol in protocols
    ]
    turns = read_turns(options.turns, benchmarks) if options.turns else {}
    found, name = resolve_together(source), name_of(source)
    model = memoised(lambda upright: open_model(found, replace(options, upright=upright)))
    for benchmark in benchmarks:
        # The user's list says which photos are sideways. The model must not turn them a second time unasked.
        upright = False if options.upright is None and benchmark.name in turns else options.upright
        yield _described(benchmark, name, model(upright), turns.get(benchmark.name, {}), options)


def read_turns(path: Path, benchmarks: Sequence[Benchmark]) -> dict[str, dict[str, int]]:
    """For each benchmark that has sideways photos, their quarter turns clockwise."""
    turns = {each.name: read(path, each) for each in benchmarks if (read := each.protocol.read_turns)}
    if not turns:
        raise UserError("--turns is for holidays, whose photos are partly sideways. Leave it out.")
    return turns


def open_model(source: Path | Model, options: EvaluationOptions) -> DescriptorCache:
    """The model, with the preprocessing, turning and whitening that were asked for."""
    model = as_model(source)
    if options.rerank and Reranker.needs_photos(options.rerank):
        require_feature_map(model.config, f"--rerank {options.rerank.name}")
    if options.sizes is not None:
        # Earlier preprocessing rounds 504 px to 512.
        model.image, model.preprocessing = replace(model.image, sizes=tuple(options.sizes)), PREPROCESSING
    model.image = replace(model.image, resize=options.resize or model.image.resize)
    if options.whitening and model.whitening is None:
        raise UserError(f"The model {name_of(source)} has no whitening. Leave out --whitening.")
    if options.upright and model.upright is None:
        raise UserError(f"The model {name_of(source)} cannot tell sideways photos. Leave out --upright.")
    if options.whitening is False:
        model.whitening = None
    if options.upright is False:
        model.upright = None
    return DescriptorCache(Describer(model, options.runtime.preferring("float32")), options.cache)


def _described(
    benchmark: Benchmark, name: str, cache: DescriptorCache, turns: Mapping[str, int], options: EvaluationOptions
) -> Described:
    box, as_stored = options.crops(benchmark), benchmark.protocol.as_stored
    benchmark, queries, database = describe(benchmark, cache, turns, box, options.subset)
    photos = frame(as_stored or cache.describer.model.views.as_stored) + (f", {len(turns):,} turned" if turns else "")
    if cache.describer.model.upright is not None:
        root, names = _below_root(benchmark)
        turned = {names[path] for path in cache.whole_turns(root, list(names), as_stored)} - turns.keys()
        turned.update(cache.view_turns(_turned_photos(benchmark, turns)))
        wholes = set(benchmark.database) if box else benchmark.photos()
        photos += turned_by_model(f"{len(turned & wholes):,}", benchmark, cache, box)
    choices = {"model": name, "queries": BOXES if box else WHOLE, "photos": photos}
    benchmark = noting_overlap(benchmark, cache.describer.model.history)
    return Described(benchmark, queries, database, choices | model_choices(cache), cache, turns)


def frame(as_stored: bool) -> str:
    """How photos were read, in words."""
    return "as stored" if as_stored else "as a viewer shows them"


def turned_by_model(count: str, benchmark: Benchmark, cache: DescriptorCache, box: bool) -> str:
    """What follows `frame` where the model turns the photos that it finds sideways."""
    queries = f" (and {len(cache.view_turns(_boxes(benchmark))):,} of the cropped queries)" if box else ""
    return f", then {count} turned upright by the model{queries}"


def model_choices(cache: DescriptorCache) -> dict[str, str]:
    model = cache.describer.model
    # A transformer takes whole patches, and a head needs a few positions to pool.
    true_sizes = [len(view) for view in model.read(np.zeros((64, 64, 3), np.uint8)).pixels]
    is_rounded = model.image.resize in ("square", "aspect") and model.views.scales == (1,)
    asked, ran = (" + ".join(map(str, sizes)) + " px" for sizes in (model.image.sizes, true_sizes))
    return {
        "sizes": asked,
        **({} if ran == asked or not is_rounded else {"rounded to": ran}),
        "resize": model.image.resize,
        "whitening": "none" if model.whitening is None else f"to {model.dim:,} values",
        "precision": cache.describer.precision,
    }


def describe(
    benchmark: Benchmark, cache: DescriptorCache, turns: Mapping[str, int], box: bool, subset: bool
) -> tuple[Benchmark, NamedDescriptors, NamedDescriptors]:
    """The benchmark without any photos that cannot be read, its queries' descriptors, and its database's."""
    root, names = _below_root(benchmark)
    rows, found, unreadable = cache.whole(root, list(names), benchmark.protocol.as_stored)
    row = {names[name]: index for name, index in found.items()}
    benchmark = _without(benchmark, {names[name]: reason for name, reason in unreadable.items()}, subset)
    turned, _ = cache.views(_turned_photos(benchmark, turns))
    descriptors: Any = np.array(rows) if turned else rows
    for name, descriptor in turned.items():
        descriptors[row[name]] = descriptor

    def part(names: list[str]) -> NamedDescriptors:
        return NamedDescriptors("The model", descriptors, names, np.array([row[name] for name in names]))

    queries = describe_boxes(benchmark, cache) if box else part([query.photo for query in benchmark.queries])
    return benchmark, queries, part(benchmark.database)


def describe_boxes(benchmark: Benchmark, cache: DescriptorCache) -> NamedDescriptors:
    """The queries' descriptors, each cropped to its box."""
    rows, skipped = cache.views(boxes := _boxes(benchmark))
    if skipped:
        raise UserError(f"Cannot read these queries: {_reasons(skipped)}. Use the photos that the boxes were drawn on.")
    return NamedDescriptors("The model", np.stack([rows[name] for name in boxes]), list(boxes))


def _boxes(benchmark: Benchmark) -> dict[str, Photo]:
    as_stored = benchmark.protocol.as_stored
    return {query.name: Photo(benchmark.files[query.photo], query.box, as_stored) for query in benchmark.queries}


def _turned_photos(benchmark: Benchmark, turns: Mapping[str, int]) -> dict[str, Photo]:
    as_stored, names = benchmark.protocol.as_stored, sorted(benchmark.photos().intersection(turns)) if turns else []
    return {name: Photo(benchmark.files[name], None, as_stored, turns[name]) for name in names}


def _below_root(benchmark: Benchmark) -> tuple[Path, dict[str, str]]:
    """The folder that holds all its files, and from each file's path below that to its photo."""
    paths = {os.path.normpath(path): name for name, path in benchmark.files.items()}
    root = os.path.commonpath({path.rpartition(os.sep)[0] for path in paths})
    return Path(root), {path[len(root) :].replace(os.sep, "/").lstrip("/"): name for path, name in paths.items()}


def _without(benchmark: Benchmark, unreadable: Mapping[str, str], subset: bool) -> Benchmark:
    if not unreadable:
        return benchmark
    if not subset:
        raise UserError(
            f"Cannot read these photos of {benchmark.name}: {_reasons(unreadable)}. "
            "Replace them, or pass --subset to score the rest."
        )
    queries = {query.name for query in benchmark.queries if query.photo not in unreadable}
    kept = benchmark.keeping(benchmark.photos() - unreadable.keys(), queries)
    return kept.noting(f"Photos that cannot be read were left out: {_reasons(unreadable)}.")


def _reasons(skipped: Mapping[str, str]) -> str:
    return some(f"{name} ({reason})" for name, reason in skipped.items())
