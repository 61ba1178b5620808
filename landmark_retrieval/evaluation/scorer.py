"""The one scorer: from a benchmark and its queries' rankings to a result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from landmark_retrieval.benchmarks import metrics
from landmark_retrieval.benchmarks.completeness import has_all_photos
from landmark_retrieval.benchmarks.ground_truth import Benchmark, Ranking, Truth, digest
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.evaluation import gap, statistics
from landmark_retrieval.evaluation.results import QueryScore, Result, Score

if TYPE_CHECKING:
    from landmark_retrieval.data.photos.reading import Box, Photo

RECALLS = np.linspace(0, 1, 101)
SHOWN = 10  # results kept of each query, for the report


@dataclass(frozen=True)
class Run:
    """A ranking for each of the benchmark's queries, in order, and how they were made.

    Attributes:
        choices: How they were made, in words.
        whole_queries: Whether query boxes were passed over.
        distractors: Their names, or their numbers if they have none.
        ranked: How many distinct photos another tool's lists name.
        turns: Quarter turns clockwise, by photo.
        guesses: For recognition, in place of rankings: by query, for those that have one.
    """

    benchmark: Benchmark
    rankings: Iterable[Ranking]
    choices: dict[str, str]
    whole_queries: bool = False
    distractors: Sequence[str | int] = ()
    ranked: int | None = None
    turns: Mapping[str, int] = field(default_factory=dict)
    guesses: Mapping[str, gap.Guess] | None = None

    def photo(self, name: str, box: "Box | None" = None) -> "Photo":
        """A photo in a ranking, as the protocol shows it. A distractor's name is its path."""
        from landmark_retrieval.data.photos.reading import Photo

        as_stored = self.benchmark.protocol.as_stored
        return Photo(self.benchmark.files.get(name, name), box, as_stored, self.turns.get(name, 0))


@dataclass(frozen=True)
class Scored:
    """A result, and for its report each query's first photos and each setting's precision at `RECALLS`."""

    run: Run
    result: Result
    tops: list[list[str]]
    curves: dict[str, np.ndarray]


def positive_ranks(places: Mapping[str, int], truth: Truth) -> np.ndarray:
    """The ascending ranks of the positives that were reached, once the ignored photos are taken out."""
    hits, skipped = (np.sort(np.array([places[n] for n in names if n in places], np.int64)) for names in truth)
    return hits - np.searchsorted(skipped, hits)


def score(run: Run) -> Scored:
    return _score_rankings(run) if run.guesses is None else _score_guesses(run, run.guesses)


def _score_guesses(run: Run, guesses: Mapping[str, gap.Guess]) -> Scored:
    benchmark, per_query, settings, curves = run.benchmark, [], {}, {}
    for setting in benchmark.protocol.settings:
        scores = gap.query_scores([query for query in benchmark.queries if setting in query.truth], setting, guesses)
        if showing := sum(score.positives > 0 for score in scores):
            per_query += scores
            settings[setting] = gap.summary(scores)
            ranks = np.sort([score.rank - 1 for score in scores if score.rank and score.ap])
            curves[setting] = metrics.interpolated_precision(ranks, showing, RECALLS)
    if benchmark.protocol.headline not in settings:
        raise UserError(f"No query of {benchmark.name} shows a landmark of the database. Check the labels of both.")
    result = _result(run, settings, per_query)
    del result.fingerprints["database"]  # a submission may come from any
    return Scored(run, result, [[]] * len(benchmark.queries), curves)


def _score_rankings(run: Run) -> Scored:
    benchmark, protocol = run.benchmark, run.benchmark.protocol
    per_query, tops = [], []
    extras: dict[str, list[list[float]]] = defaultdict(list)
    precisions: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(RECALLS)))
    for query, ranking in zip(benchmark.queries, run.rankings, strict=True):
        tops.append(ranking.top[:SHOWN])
        for setting in benchmark.scored_settings(query):
            ranks, count = positive_ranks(ranking.places, query.truth[setting]), query.count(setting)
            ap = 100 * protocol.ap(ranks, count)
            first = int(ranks[0]) + 1 if len(ranks) else None
            per_query.append(QueryScore(query.name, query.landmark, setting, count, ap, first))
            extras[setting].append([100 * metric(ranks, count) for metric in protocol.extras.values()])
            precisions[setting] += metrics.interpolated_precision(ranks, count, RECALLS)
    if protocol.headline not in extras:
        raise UserError(f"No {protocol.headline} query of {benchmark.name} has a positive. Add more photos.")
    settings = {
        setting: _mean(
            [each for each in per_query if each.setting == setting],
            dict(zip(protocol.extras, np.mean(extras[setting], axis=0).tolist(), strict=True)),
        )
        for setting in protocol.settings
        if setting in extras
    }
    curves = {setting: precisions[setting] / mean.queries for setting, mean in settings.items()}
    return Scored(run, _result(run, settings, per_query), tops, curves)


def _mean(scores: list[QueryScore], extras: dict[str, float]) -> Score:
    aps, landmarks = [score.ap for score in scores], [score.landmark for score in scores]
    return Score(float(np.mean(aps)), statistics.interval(aps, landmarks), len(aps), len(set(landmarks)), extras)


def _result(run: Run, settings: dict[str, Score], per_query: list[QueryScore]) -> Result:
    benchmark, protocol = run.benchmark, run.benchmark.protocol
    whole, truth, notes = protocol.whole, benchmark.truth_digest(), list(benchmark.notes)
    all_queries, all_photos = whole[:2] if whole else benchmark.before or benchmark.size
    searched_all = (whole is not None and benchmark.searched_all) or has_all_photos(benchmark)
    queries, photos = len(benchmark.queries), all_photos if searched_all else len(benchmark.database)
    subset = (queries, photos) != (all_queries, all_photos)
    is_full = not (subset or run.distractors or run.whole_queries) and run.ranked in (None, all_photos)
    if whole and not subset and whole.truth not in (None, truth):
        is_full = False
        notes.append(f"These labels differ from the published ground truth of {benchmark.name}.")
    radius = {"radius": benchmark.geography.within} if benchmark.geography else {}
    if radius and (hopeless := [score.query for score in per_query if not score.positives]):
        notes.append(f"Queries with no right photo count as misses ({len(hopeless):,}): {some(hopeless, 3)}.")
    main = settings[protocol.headline]
    figures = {protocol.ap_name: main.map, **main.metrics}
    label = f"{protocol.title}-{photos or queries}" if subset else benchmark.name
    return Result(
        benchmark=benchmark.name,
        label=f"{label} + {len(run.distractors):,}" if run.distractors else label,
        map=main.map,
        metric=protocol.ap_name,
        headline=protocol.headline,
        subset=subset,
        queries=queries,
        photos=photos,
        all_queries=all_queries,
        all_photos=all_photos,
        distractors=len(run.distractors),
        ranked=run.ranked,
        protocol=radius | run.choices,
        settings=settings,
        published=dict(protocol.published) if is_full else {},
        notes=notes,
        fingerprints={
            "queries": truth,
            "database": "whole" if searched_all else digest(benchmark.database),
            "distractors": digest(run.distractors),
            **radius,
        },
        per_query=per_query,
        recall={name.removeprefix("Recall@"): figures[name] for name in metrics.RECALL_AT if name in figures},
        groups=protocol.groups,
    )
