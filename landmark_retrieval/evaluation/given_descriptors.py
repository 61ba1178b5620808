"""`--descriptors`: a benchmark's descriptors from a store, or from another tool's file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from landmark_retrieval.benchmarks.completeness import checked
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol
from landmark_retrieval.benchmarks.protocols import open_benchmark
from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation.descriptor_files import DescriptorFile, read_descriptor_file
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.ranks import NamedDescriptors
from landmark_retrieval.evaluation.row_names import Layout, lay_out
from landmark_retrieval.evaluation.searching import AS_GIVEN, BOXES, WHOLE, Described
from landmark_retrieval.store.reader import Store


def read_all(
    protocols: Sequence[Protocol], folder: Path, path: Path, options: EvaluationOptions
) -> Iterator[Described]:
    database = read_descriptor_file(path)
    queries = read_descriptor_file(options.query_descriptors) if options.query_descriptors else database.queries
    if options.box is not None and (queries or (options.box and not database.store)):
        raise UserError("How these query descriptors were cropped is settled. Leave out --box and --no-box.")
    if database.store and queries and queries.store and database.store.fingerprint != queries.store.fingerprint:
        raise UserError(f"{path} and {queries.path} were made by different models. Extract both with one.")
    for protocol in protocols:
        benchmark = open_benchmark(protocol, folder, options.photos, database.names or ())
        layout = lay_out(benchmark, database, queries, options.subset)
        if database.store:
            yield _from_store(benchmark, layout, database.store, options)
        else:
            yield _from_files(benchmark, layout, options)


def _from_files(benchmark: Benchmark, layout: Layout, options: EvaluationOptions) -> Described:
    path, query_path = layout.database.path, layout.queries.path
    benchmark = checked(benchmark, layout.photo_rows, layout.query_rows, path, options.subset, query_path)
    choices = {"descriptors": str(path), "queries": WHOLE if layout.queries is layout.database else AS_GIVEN}
    if query_path != path:
        choices["query descriptors"] = str(query_path)
    if layout.order:
        choices["order"] = layout.order
    queries = _part(layout.queries, [query.name for query in benchmark.queries], layout.query_rows)
    return Described(benchmark, queries, _part(layout.database, benchmark.database, layout.photo_rows), choices)


def _from_store(benchmark: Benchmark, layout: Layout, store: Store, options: EvaluationOptions) -> Described:
    """A store holds whole photos, so the model that it carries describes any query boxes."""
    from landmark_retrieval.evaluation import model_descriptors  # which needs torch
    from landmark_retrieval.evaluation.training_overlap import noting_overlap

    files = {name: f"{store.root}/{store.names[row]}" for name, row in layout.photo_rows.items()}
    benchmark = replace(benchmark, files={**files, **benchmark.files})
    cache = model_descriptors.open_model(store.path, options)
    if box := options.crops(benchmark) and layout.queries is layout.database:
        on_disk = {query.name for query in benchmark.queries if query.photo in benchmark.files}
        benchmark = checked(benchmark, layout.photo_rows, on_disk, store.path, options.subset)
        queries = model_descriptors.describe_boxes(benchmark, cache)
        database = _part(layout.database, benchmark.database, layout.photo_rows)
        described = Described(benchmark, queries, database, {"descriptors": str(store.path), "queries": BOXES})
    else:
        described = _from_files(benchmark, layout, options)
    benchmark, photos = described.benchmark, model_descriptors.frame(store.as_stored)
    if cache.describer.model.upright is not None:
        wholes = benchmark.database if box else benchmark.photos() & layout.photo_rows.keys()
        turned = np.count_nonzero(store.turns[[layout.photo_rows[name] for name in wholes]])
        is_format_1 = store.manifest.catalogue_checksum is None
        count = "an unrecorded number" if is_format_1 else f"{turned:,}"
        photos += model_descriptors.turned_by_model(count, benchmark, cache, box)
    choices = {"photos": photos, **model_descriptors.model_choices(cache), "precision": ", ".join(store.precisions)}
    benchmark = noting_overlap(benchmark, cache.describer.model.history)
    return replace(described, benchmark=benchmark, choices=described.choices | choices, cache=cache)


def _part(file: DescriptorFile, names: list[str], rows: dict[str, int]) -> NamedDescriptors:
    return NamedDescriptors(file.path, file.rows, names, np.array([rows[name] for name in names]))
