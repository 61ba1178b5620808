"""Photos that are right for no query, ranked together with a benchmark's own."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.evaluation.descriptor_files import read_descriptor_file
from landmark_retrieval.evaluation.ranks import NamedDescriptors
from landmark_retrieval.files import STORE_MANIFEST

if TYPE_CHECKING:
    from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache


def open_distractors(
    path: Path, benchmark: Benchmark, dim: int, cache: "DescriptorCache | None"
) -> tuple[Benchmark, NamedDescriptors]:
    """The benchmark with any note, and the descriptors of a folder of photos, a store or a file.

    In a ranking, distractors go by absolute paths, which none of the benchmark's names is.
    """
    root = path.resolve()
    if path.is_dir() and not (path / STORE_MANIFEST).exists():
        if cache is None:
            raise UserError(f"{path} is not a store. Distractor photos need --model, or a store as --descriptors.")
        if not (names := list_photos(path)):
            raise UserError(f"There are no photos in {path}.")
        _refuse_own(benchmark, path, root, names)
        rows, found, skipped = cache.whole(path, names, benchmark.protocol.as_stored)
        if skipped:
            benchmark = benchmark.noting(f"Distractors that cannot be read were left out: {some(skipped, 3)}.")
        return benchmark, NamedDescriptors(path, rows, list(found), np.array(list(found.values())), f"{root}/")
    given = read_descriptor_file(path).oriented(dim=dim)
    root = given.store.root if given.store else root
    _refuse_own(benchmark, path, root, given.names or ())
    if given.store and cache and given.store.fingerprint != cache.fingerprint:
        raise UserError(
            f"The distractors in {path} were described by another model, or with other sizes, turning or whitening. "
            f"Give their photos instead: --distractors {root}"
        )
    return benchmark, NamedDescriptors(path, given.rows, given.names or range(len(given.rows)), prefix=f"{root}/")


def _refuse_own(benchmark: Benchmark, path: Path, root: Path, names: Sequence[str]) -> None:
    """A positive among the distractors would be counted as wrong."""
    if benchmark.protocol.famous:  # copies show by their names
        files = {f"{name}.jpg" for name in benchmark.photos()}
        own = [name for name in names if name.rpartition("/")[2] in files]
    else:
        files = set()
        for file in benchmark.files.values():
            with suppress(ValueError):
                files.add(Path(os.path.realpath(file)).relative_to(root).as_posix())
        own = [name for name in names if name in files]
    if own:
        raise UserError(f"{path} holds photos of {benchmark.name} itself: {some(own, 3)}. Distractors must not.")
