"""The page of an evaluation: scores, curves, AP per landmark, and each query's results, worst first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from landmark_retrieval import progress
from landmark_retrieval.benchmarks.ground_truth import Query, Truth
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto, Photo, read_views
from landmark_retrieval.evaluation import results
from landmark_retrieval.evaluation.results import QueryScore
from landmark_retrieval.evaluation.scorer import RECALLS, Run, Scored
from landmark_retrieval.report.page import chart, thumbnail, write_page
from landmark_retrieval.threads import cores, threaded_map

_MOST_QUERIES = 1200  # all of every published benchmark's; a browser still opens the page


@dataclass(frozen=True)
class _Tile:
    """One photo on the page. `picture` numbers its thumbnail, and is None if the photo is not on disk."""

    name: str
    verdict: str
    picture: int | None


def write_report(path: Path, scored: Sequence[Scored]) -> None:
    """Write one self-contained page. A photo is embedded once, however many queries find it."""
    pictures: dict[Photo, int] = {}
    sections = [_section(each, pictures) for each in scored]
    thumbnails = []
    with progress.bar("Making the report", len(pictures)) as advance:
        for url in threaded_map(thumbnail, pictures, cores(), ahead=4 * cores()):
            thumbnails.append(url)
            advance(1)
    write_page(path, "evaluation.html", sections=sections, thumbnails=thumbnails)


def _section(scored: Scored, pictures: dict[Photo, int]) -> dict[str, Any]:
    run, result = scored.run, scored.result
    asked = {query.name: (query, top) for query, top in zip(run.benchmark.queries, scored.tops, strict=True)}
    # A query is shown in the headline setting or, if it has no part in that, in its own.
    scores = {score.query: score for score in result.per_query}
    scores |= {score.query: score for score in result.per_query if score.setting == result.headline}

    def tile(name: str, verdict: str) -> _Tile:
        on_disk = name in run.benchmark.files or (Path(name).is_absolute() and Path(name).is_file())
        picture = pictures.setdefault(run.photo(name), len(pictures)) if on_disk else None
        return _Tile(f"distractor {Path(name).name}" if Path(name).is_absolute() else name, verdict, picture)

    def row(score: QueryScore) -> dict[str, Any]:
        query, top = asked[score.query]
        found = [tile(name, _verdict(name, query.truth[score.setting])) for name in top]
        return {"score": score, "query": tile(query.photo, "query"), "box": _box(query, run), "found": found}

    worst_first = sorted(scores.values(), key=lambda score: score.ap)
    return {
        "result": result,
        "table": results.table(result),
        "curves": _curves(scored),
        "landmarks": _landmarks(worst_first)[:_MOST_QUERIES],
        "rows": [row(score) for score in worst_first[:_MOST_QUERIES]],
    }


def _verdict(name: str, truth: Truth) -> str:
    return "right" if name in truth.positives else "ignored" if name in truth.ignored else "wrong"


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


def _landmarks(scores: list[QueryScore]) -> list[tuple[float, str, int]]:
    """Each landmark's mean AP, name and number of queries, worst first."""
    aps = defaultdict(list)
    for score in scores:
        aps[score.landmark].append(score.ap)
    return sorted((fmean(values), landmark, len(values)) for landmark, values in aps.items())


def _curves(scored: Scored) -> str:
    figure = Figure(figsize=(4.6, 3.3))
    axes = figure.subplots()
    for setting, precisions in scored.curves.items():
        axes.plot(RECALLS, precisions, label=setting)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    if len(scored.curves) > 1:
        axes.legend(frameon=False)
    return chart(figure)
