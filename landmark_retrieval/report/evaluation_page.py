"""The page of an evaluation: scores, curves, AP per landmark or a map, and each query's results, worst first."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from landmark_retrieval import progress
from landmark_retrieval.data.photos.reading import Photo
from landmark_retrieval.evaluation import results
from landmark_retrieval.evaluation.results import QueryScore
from landmark_retrieval.evaluation.scorer import RECALLS, SHOWN, Scored
from landmark_retrieval.report.page import chart, thumbnail, write_page
from landmark_retrieval.report.place_maps import place_maps
from landmark_retrieval.report.query_rows import rows, worst_first
from landmark_retrieval.threads import cores, threaded_map

_MOST_QUERIES = 1200  # all of every published benchmark's; a browser still opens the page
_DEEPEST = 20  # on the curve of Recall@N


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
    run, result, benchmark = scored.run, scored.result, scored.run.benchmark
    scores = worst_first(scored)
    shown = list(rows(scored, scores[:_MOST_QUERIES]))
    names = dict.fromkeys(tile.name for row in shown for tile in (*row.tiles, *row.missed))
    on_disk = [name for name in names if name in benchmark.files or (Path(name).is_absolute() and Path(name).is_file())]
    queries, geography = [score.query for score in scores], benchmark.geography
    return {
        "result": result,
        "headline": results.rounded(result.map, result.settings[result.headline].interval),
        "table": results.table(result, exact=False),
        "curves": _recall_curve(scores) if geography else _precision_curves(scored),
        "landmarks": _landmarks(scores)[:_MOST_QUERIES],
        "maps": list(place_maps(geography, benchmark.database, queries)) if geography else [],
        "outcomes": [_outcome(score.rank) for score in scores] if geography else [],
        "rows": shown,
        "pictures": {name: pictures.setdefault(run.photo(name), len(pictures)) for name in on_disk},
        "distractors": {name: Path(name).name for name in names if Path(name).is_absolute()},
    }


def _outcome(rank: int | None) -> str:
    return "hit" if rank == 1 else "near" if rank and rank <= SHOWN else "miss"


def _landmarks(scores: list[QueryScore]) -> list[tuple[float, str, int]]:
    """Each landmark's mean AP, name and number of queries, worst first."""
    aps = defaultdict(list)
    for score in scores:
        if score.positives:
            aps[score.landmark].append(score.ap)
    return sorted((fmean(values), landmark, len(values)) for landmark, values in aps.items())


def _precision_curves(scored: Scored) -> str:
    curves = {setting: (RECALLS, precisions) for setting, precisions in scored.curves.items()}
    return _lines(curves, xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))


def _recall_curve(scores: list[QueryScore]) -> str:
    depths = range(1, _DEEPEST + 1)
    recalls = [fmean(score.recall_at(depth) for score in scores) for depth in depths]
    return _lines({"": (depths, recalls)}, xlabel="N", ylabel="Recall@N", xticks=[1, *depths[4::5]], ylim=(0, 102))


def _lines(curves: dict[str, tuple[Any, Any]], **layout: Any) -> str:
    figure = Figure(figsize=(4.6, 3.3))
    axes = figure.subplots()
    for label, points in curves.items():
        axes.plot(*points, label=label)
    axes.set(**layout)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    if len(curves) > 1:
        axes.legend(frameon=False)
    return chart(figure)
