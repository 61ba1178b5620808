"""`evaluate`: a benchmark's mAP, recall or GAP, with error bars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rich.console import Group
from rich.table import Table
from rich.text import Text

from landmark_retrieval import distributed
from landmark_retrieval.config import Config, Runtime, recipe
from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation import results
from landmark_retrieval.evaluation.results import Result
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, path_of


@dataclass(frozen=True)
class Evaluation:
    """A result for each benchmark, in the order given."""

    results: list[Result]

    @property
    def map(self) -> float:
        """The first benchmark's main figure, from 0 to 100: its mAP, or Recall@1 for places, or GAP for recognition.

        It is Medium for Revisited, and Private for GLDv2.
        """
        return self.results[0].map

    @property
    def recall(self) -> dict[str, float]:
        """The first benchmark's Recall@1, 5 and 10, under "1", "5" and "10", if it has them."""
        return self.results[0].recall

    def as_json(self) -> dict[str, Any]:
        return results.as_json(self.results)

    def __rich__(self) -> Group:
        return Group(*[part for result in self.results for part in (Text(), *_shown(result))][1:])


@distributed.failing_together()
def evaluate(
    name: str | Sequence[str],
    dir: PathLike,
    *,
    model: ModelSource | None = None,
    rankings: PathLike | None = None,
    predictions: PathLike | None = None,
    descriptors: StoreSource | None = None,
    query_descriptors: StoreSource | None = None,
    photos: PathLike | None = None,
    subset: bool = False,
    radius: float | None = None,
    frames: bool = False,
    distractors: StoreSource | None = None,
    box: bool | None = None,
    turns: PathLike | None = None,
    sizes: Sequence[int] | None = None,
    resize: Literal["square", "aspect", "shrink", "landscape"] | None = None,
    whitening: bool | None = None,
    upright: bool | None = None,
    rerank: str | None = None,
    rerank_options: Mapping[str, Any] | None = None,
    benchmark_options: Mapping[str, Any] | None = None,
    config: Config | PathLike | None = None,
    out: PathLike | None = None,
    csv: PathLike | None = None,
    report: PathLike | None = None,
    cache: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Evaluation:
    """Score a model, descriptors or rankings on a benchmark, or on your own labelled photos.

    Args:
        name: One or more of oxford5k, paris6k, holidays, roxford5k, rparis6k and gldv2; folder; places; recognition and
            gldv2-recognition; or an import path such as benchmarks.py:my_benchmark.
        dir: Where the archives were unpacked. For folder: a folder per class, or a CSV file of path and label.
            For places, recognition, or classes with queries apart: database.csv and queries.csv, or two such folders.
        model: The model to score: a folder, a store, a published model's name, hf-hub:owner/name, or your own network
            as my_nets.py:name.
        rankings: Rankings to score: a folder of <query>.txt lists, hloc's pairs, a Holidays result file or a GLDv2
            submission.
        predictions: For recognition: a submission in Kaggle's format, as `recognise` writes it.
        descriptors: Descriptors to score: a store, .npy, .npz, MATLAB's .mat or hloc's .h5.
        query_descriptors: The queries' descriptors, if they are in a file of their own.
        photos: The photos' folder, if they are not below DIR.
        subset: Score the photos and queries that are there. The result is labelled as a subset's.
        radius: For places: how near a result must be to count as right. By default 25 m, or 10 frames.
        frames: For places in folders: take the last number in each photo's name as its frame in a sequence.
        distractors: More photos to search, right for no query: a folder, a store or a file of descriptors.
        box: Crop queries to their boxes, as is done where they have one unless you say otherwise.
        turns: A CSV file of photo and degrees clockwise, to turn Holidays' sideways photos upright.
        sizes: Resolutions in pixels, in place of the model's. The paper's best is 224 336 504.
        resize: In place of the model's. aspect keeps a photo's shape.
        whitening: Use the model's whitening, as is done unless you say otherwise.
        upright: Let the model turn the photos that it finds sideways, as is done unless you say otherwise or give
            --turns.
        rerank: Re-order the best results: neighbours, local, expansion, superglobal, none, or an import path such as
            rerankers.py:my_method.
        rerank_options: The re-ranker's options, as {name: value, …}.
        benchmark_options: The options of a benchmark given by import path, as {name: value, …}.
        config: A recipe, whose benchmark and rerank sections are the defaults for NAME, --rerank and their options.
        out: Write the result as JSON, for compare.
        csv: Write each query's AP.
        report: Write an HTML page with curves and each query's results.
        cache: Where descriptors are kept between runs (default: ~/.cache/landmark-retrieval).
    """
    from landmark_retrieval.benchmarks.protocols import choose_protocols
    from landmark_retrieval.evaluation.evaluator import runs
    from landmark_retrieval.evaluation.options import EvaluationOptions
    from landmark_retrieval.evaluation.scorer import score
    from landmark_retrieval.ranking.reranking import choose_rerank

    settings = Config() if config is None else recipe(config)
    names = [name] if isinstance(name, str) else name
    protocols = choose_protocols(names, benchmark_options, settings.benchmark, radius=radius, frames=frames)
    is_recognition = all(protocol.read_answers for protocol in protocols)
    options = EvaluationOptions(
        model=model,
        rankings=_path(rankings),
        predictions=_path(predictions),
        descriptors=_path(descriptors),
        query_descriptors=_path(query_descriptors),
        photos=_path(photos),
        distractors=_path(distractors),
        turns=_path(turns),
        cache=_path(cache),
        subset=subset,
        box=box,
        sizes=sizes,
        resize=resize,
        whitening=whitening,
        upright=upright,
        # A recipe's re-ranker is not for ranked lists, which have no descriptors to re-rank by, nor for recognition.
        rerank=choose_rerank(rerank, rerank_options, None if rankings or is_recognition else settings),
        runtime=runtime,
    )
    out, csv, report = map(_path, (out, csv, report))
    _check_outputs(out, csv, report)
    # Every process shares the describing, which `runs` does; the first alone searches and scores.
    scored = [score(run) for run in runs(protocols, Path(dir), options) if distributed.is_first()]
    found = [each.result for each in scored]
    if found and out:
        results.write_json(out, found)
    if found and csv:
        results.write_csv(csv, found)
    if found and report:
        from landmark_retrieval.report.evaluation_page import write_report

        write_report(report, scored)
    return Evaluation(distributed.gather(found)[0])


def _path(path: StoreSource | None) -> Path | None:
    return None if path is None else path_of(path)


def _check_outputs(out: Path | None, csv: Path | None, report: Path | None) -> None:
    paths = [path.resolve() for path in (out, csv, report) if path]
    if len(set(paths)) < len(paths):
        raise UserError("--out, --csv and --report each need a file of their own.")
    if out:
        results.check_json_path(out)
    if csv:
        results.check_csv_path(csv)
    if report:
        from landmark_retrieval.report.page import check_page_path

        check_page_path(report, "evaluation.html")


def _shown(result: Result) -> list[Text | Table]:
    table = Table(box=None, padding=(0, 0, 0, 2))
    header, *rows = results.table(result)
    for title in header:
        table.add_column(title, justify="left" if title == "setting" else "right")
    for row in rows:
        table.add_row(*row)
    lines = [
        "; ".join(f"{choice}: {value}" for choice, value in result.protocol.items()),
        *(f"Published: {figure:.1f} ({source})" for source, figure in result.published.items()),
    ]
    heading = Text.assemble((result.label, "bold"), f": {result.counts}")
    notes = [Text(f"Note: {note}", "bold yellow") for note in result.notes]  # before the score that they qualify
    return [heading, *notes, table, *(Text(line, "dim") for line in lines)]
