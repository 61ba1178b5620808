"""A benchmark's descriptors from our model. With `kept`, this is the only part that needs torch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark
from landmark_retrieval.benchmarks.locating import stem
from landmark_retrieval.benchmarks.protocols import PROTOCOLS
from landmark_retrieval.benchmarks.readers import HOLIDAYS_PHOTO
from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.data.photos.reading import Photo
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.ranks import NamedDescriptors
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.model_folder import load

_QUARTERS = {"0": 0, "90": 1, "180": 2, "270": 3, "-90": 3, "-180": 2, "-270": 1}


def open_model(source: Path, options: EvaluationOptions) -> DescriptorCache:
    """The model in a folder or store, with the preprocessing and whitening that were asked for."""
    model = load(source)
    sizes = model.image.sizes if options.sizes is None else tuple(options.sizes)
    model.image = replace(model.image, sizes=sizes, resize=options.resize or model.image.resize)
    if options.whitening and model.whitening is None:
        raise UserError(f"The model {source} has no whitening. Leave out --whitening.")
    if options.whitening is False:
        model.whitening = None
    return DescriptorCache(Describer(model, options.runtime.preferring("float32")), options.cache)


def model_protocol(descriptor_cache: DescriptorCache) -> dict[str, str]:
    model = descriptor_cache.describer.model
    return {
        "sizes": " + ".join(map(str, model.image.sizes)) + " px",
        "resize": model.image.resize,
        "whitening": "none" if model.whitening is None else f"to {model.dim:,} values",
        "precision": descriptor_cache.describer.precision,
    }


def noting_overlap(benchmark: Benchmark, descriptor_cache: DescriptorCache) -> Benchmark:
    """Say so if the model may have been trained on the landmarks that it is tested on."""
    training = descriptor_cache.describer.model.history.get("train")
    if training is None or training.get("overlap_removed") or not benchmark.has_boxes:
        return benchmark
    return benchmark.noting(
        "Overlap with Oxford and Paris was not removed from this model's training data. "
        "If that shows these landmarks, the score is too high."
    )


def read_turns(path: Path, benchmarks: Sequence[Benchmark]) -> dict[str, int]:
    """Quarter turns clockwise of Holidays photos, from a CSV file of photo and degrees."""
    if (holidays := next((each for each in benchmarks if each.name == "holidays"), None)) is None:
        raise UserError("--turns is for holidays, whose photos are partly sideways. Leave it out.")
    turns: dict[str, int] = {}
    for line, (name, degrees) in read_table(path, [("photo", "name", "file", "image"), "degrees"]):
        where, photo = f"{path}, line {line}", stem(name)
        if (quarters := _QUARTERS.get(degrees.removesuffix(".0"))) is None:
            raise UserError(f"{where}: degrees must be 0, 90, 180 or 270, clockwise, not {degrees!r}.")
        if photo not in holidays.files and not (holidays.before and HOLIDAYS_PHOTO.fullmatch(photo)):
            raise UserError(f"{where}: {name!r} is not a photo of holidays.")
        if turns.setdefault(photo, quarters) != quarters:
            raise UserError(f"{where}: {name!r} has another turn above. Keep one.")
    if not turns:
        raise UserError(f"{path} lists no photos.")
    return {photo: quarters for photo, quarters in turns.items() if quarters}


def describe(
    benchmark: Benchmark, descriptor_cache: DescriptorCache, turns: Mapping[str, int], box: bool, subset: bool
) -> tuple[Benchmark, NamedDescriptors, NamedDescriptors]:
    """The benchmark without any photos that cannot be read, its queries' descriptors, and its database's."""
    as_stored = PROTOCOLS[benchmark.name].as_stored
    paths = {os.path.normpath(path): name for name, path in benchmark.files.items()}
    root = os.path.commonpath({path.rpartition(os.sep)[0] for path in paths})
    names = {path[len(root) :].replace(os.sep, "/").lstrip("/"): name for path, name in paths.items()}
    rows, found, unreadable = descriptor_cache.whole(Path(root), list(names), as_stored)
    row = {names[name]: index for name, index in found.items()}
    skipped = {names[name]: reason for name, reason in unreadable.items()}
    views = {name: Photo(benchmark.files[name], None, as_stored, turns[name]) for name in turns if name in row}
    turned, _ = descriptor_cache.views(views)
    descriptors: Any = np.array(rows) if turned else rows
    for name, descriptor in turned.items():
        descriptors[row[name]] = descriptor
    benchmark = without(benchmark, skipped, subset)

    def part(names: list[str]) -> NamedDescriptors:
        return NamedDescriptors("The model", descriptors, names, np.array([row[name] for name in names]))

    queries = describe_boxes(benchmark, descriptor_cache) if box else part([query.photo for query in benchmark.queries])
    return benchmark, queries, part(benchmark.database)


def describe_boxes(benchmark: Benchmark, descriptor_cache: DescriptorCache) -> NamedDescriptors:
    """The queries' descriptors, each cropped to its box in the photo's frame as stored."""
    boxes = {query.name: Photo(benchmark.files[query.photo], query.box, True) for query in benchmark.queries}
    rows, skipped = descriptor_cache.views(boxes)
    if skipped:
        raise UserError(f"Cannot read these queries: {_reasons(skipped)}. They must be the published photos.")
    return NamedDescriptors("The model", np.stack([rows[name] for name in boxes]), list(boxes))


def without(benchmark: Benchmark, unreadable: Mapping[str, str], subset: bool) -> Benchmark:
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
