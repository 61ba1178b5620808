"""Saying so when a model is scored on what it was trained on."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from landmark_retrieval.benchmarks.ground_truth import Benchmark
from landmark_retrieval.errors import some
from landmark_retrieval.models.provenance import trained_on, training_runs

_REMEDY = "The score is too high as a measure of new places: evaluate on ones that training never saw."


def noting_overlap(benchmark: Benchmark, history: Mapping[str, Any]) -> Benchmark:
    """The benchmark with a note for each overlap that the model's `history` shows, or cannot rule out."""
    if not (runs := list(training_runs(history))):
        return benchmark
    if benchmark.protocol.famous and not runs[0].get("overlap_removed"):
        benchmark = benchmark.noting(
            "Overlap with Oxford and Paris was not removed from this model's training data. "
            "If that shows these landmarks, the score is too high."
        )
    if benchmark.protocol.whole is None:
        for note in (*_photo_notes(benchmark, history), *_class_notes(benchmark, runs)):
            benchmark = benchmark.noting(note)
    return benchmark


def _photo_notes(benchmark: Benchmark, history: Mapping[str, Any]) -> Iterator[str]:
    # To recognise landmarks, training on their database photos is fair.
    photos = {query.photo for query in benchmark.queries} if benchmark.protocol.read_answers else benchmark.photos()
    names = sorted(photos & benchmark.files.keys())
    known = trained_on(history, [benchmark.files[name] for name in names])
    if seen := [name for name, is_known in zip(names, known, strict=True) if is_known]:
        share = f"{len(seen):,} of these {len(names):,} photos"
        yield f"The model was trained on at least {share}: {some(seen, 3)}. {_REMEDY}"


def _class_notes(benchmark: Benchmark, runs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if benchmark.geography or benchmark.protocol.read_answers:  # no classes, or ones that it may well know
        return
    # A landmark without a name goes by one of its photos, whose folder may be its class.
    classes = {
        PurePosixPath(query.landmark).parent.name if query.landmark in benchmark.files else query.landmark
        for query in benchmark.queries
    }

    def among(key: str, runs: Sequence[Mapping[str, Any]]) -> set[str]:
        return classes.intersection(name for run in runs for name in run.get(key, ()))

    def share(names: set[str]) -> str:
        return f"{len(names):,} of these {len(classes):,} classes, going by their names: {some(sorted(names), 3)}"

    if trained := among("classes", runs):
        yield f"The model was trained on {share(trained)}. {_REMEDY}"
    if validated := among("held_out", runs) - trained:
        yield f"Training chose its best step by its score on {share(validated)}. That raises the score a little."
    # Runs of release 0.2.0 and earlier name only the classes that they left out.
    if unrecorded := [run for run in runs if "classes" not in run]:
        left_out = among("held_out", unrecorded) | among("excluded", unrecorded)
        if not left_out:
            yield "This model does not record what it was trained on. If that had these classes, the score is too high."
        elif others := classes - left_out - trained:
            yield (
                f"This looks like the model's training data, so it was probably trained on {len(others):,} of "
                f"these {len(classes):,} classes: {some(sorted(others), 3)}. {_REMEDY}"
            )
