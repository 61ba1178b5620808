"""The rows of an evaluation's page: a query beside its results, worst first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from landmark_retrieval.benchmarks.geography import Geography
from landmark_retrieval.benchmarks.ground_truth import Query, Truth
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto, read_views
from landmark_retrieval.evaluation.results import QueryScore
from landmark_retrieval.evaluation.scorer import Run, Scored
from landmark_retrieval.report.place_maps import distance_in_words

_MOST_MISSED = 5


@dataclass(frozen=True)
class Tile:
    """One photo on the page. `verdict` is its class in the style sheet."""

    name: str
    verdict: str
    caption: str


@dataclass(frozen=True)
class Row:
    """A query's name and score in words, and its photos, of which the first is its own and may have a box."""

    query: str
    summary: str
    tiles: list[Tile]
    box: dict[str, float] | None = None
    missed: list[Tile] = field(default_factory=list)


def worst_first(scored: Scored) -> list[QueryScore]:
    """A score for each query: in the headline setting or, if it has no part in that, in its own."""
    result = scored.result
    scores = {score.query: score for score in result.per_query}
    scores |= {score.query: score for score in result.per_query if score.setting == result.headline}
    if scored.run.guesses is not None:  # the most confident mistakes cost most
        answered = [score for score in scores.values() if score.rank or score.positives]
        return sorted(answered, key=lambda score: (score.ap > 0, score.rank or math.inf))
    return sorted(scores.values(), key=lambda score: (score.ap, not score.positives, -(score.rank or math.inf)))


def rows(scored: Scored, scores: list[QueryScore]) -> Iterator[Row]:
    run = scored.run
    asked = {query.name: (query, top) for query, top in zip(run.benchmark.queries, scored.tops, strict=True)}
    for score in scores:
        query, top = asked[score.query]
        if run.guesses is not None:
            yield _recognition_row(query, run)
        elif run.benchmark.geography:
            yield _place_row(query, top, score, run.benchmark.geography)
        else:
            setting = "" if score.setting == "all" else f" ({score.setting})"
            summary = f"AP {score.ap:.0f}{setting}, {score.positives} to find"
            yield Row(query.name, summary, _tiles(query, top, query.truth[score.setting]), _box(query, run))


def _tiles(query: Query, top: list[str], truth: Truth, geography: Geography | None = None) -> list[Tile]:
    tiles = [Tile(query.photo, "query", "query")]
    for rank, name in enumerate(top, 1):
        verdict = "right" if name in truth.positives else "ignored" if name in truth.ignored else "wrong"
        away = f"\n{_away(name, query, geography)}" if geography and not Path(name).is_absolute() else ""
        tiles.append(Tile(name, verdict, f"{rank}. {verdict}{away}"))
    return tiles


def _place_row(query: Query, top: list[str], score: QueryScore, geography: Geography) -> Row:
    truth = query.truth[score.setting]
    unseen = sorted(truth.positives - {*top, query.photo})
    nearest = np.argsort(geography.distances(query.photo, unseen), kind="stable")[:_MOST_MISSED]
    missed = [Tile(unseen[at], "missed", f"missed\n{_away(unseen[at], query, geography)}") for at in nearest]
    first = f", the first at rank {score.rank:,}" if score.rank else ", not found" if score.positives else ""
    summary = f"{score.positives or 'none'} within {geography.within}{first}"
    return Row(query.name, summary, _tiles(query, top, truth, geography), missed=missed)


def _away(name: str, query: Query, geography: Geography) -> str:
    return distance_in_words(geography.distances(query.photo, [name])[0], geography.unit)


def _recognition_row(query: Query, run: Run) -> Row:
    assert run.guesses is not None
    shows, tiles = f"shows {' or '.join(sorted(query.shows)) or 'no landmark'}", [Tile(query.photo, "query", "query")]
    if (guess := run.guesses.get(query.name)) is None:
        return Row(query.name, f"{shows}; no answer", tiles)
    verdict = "right" if guess.label in query.shows else "wrong"
    tiles += [Tile(guess.photo, verdict, verdict)] if guess.photo else []
    return Row(query.name, f"{shows}; answered {guess.label} with confidence {guess.confidence:.2f}: {verdict}", tiles)


def _box(query: Query, run: Run) -> dict[str, float] | None:
    """The box within a square of side 100, in which its photo is centred."""
    if query.box is None or run.whole_queries or query.photo not in run.benchmark.files:
        return None
    try:
        views = read_views(run.photo(query.photo), ImageConfig((100,), "aspect"))
    except BadPhoto:
        return None
    # The box is in the frame that the picture has, which EXIF may have turned.
    (height, width), scale = views.pixels[0].shape[:2], 100 / max(views.size)
    x1, y1, x2, y2 = (scale * value for value in query.box)
    values = {"x": (100 - width) / 2 + x1, "y": (100 - height) / 2 + y1, "width": x2 - x1, "height": y2 - y1}
    return {name: round(value, 2) for name, value in values.items()}
