"""The contact sheet of `search`: each query's results, and why the best ones match."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from landmark_retrieval.config import ImageConfig, ViewConfig
from landmark_retrieval.data.photos.reading import BadPhoto, Photo, read_views
from landmark_retrieval.ranking.explanation import contributions
from landmark_retrieval.ranking.searcher import Answer, Searcher
from landmark_retrieval.report.page import thumbnail, write_page

_MOST_QUERIES, _MOST_RESULTS, _EXPLAINED = 50, 100, 3
_SIDE = 320


def write_matches(path: Path, searcher: Searcher, answers: list[Answer], rerank: str | None) -> None:
    """Write a section for each of the first queries."""
    # Sky and the like add to every score. What explains a match is what it has over the store's typical photo.
    sample = searcher.store.rows(slice(None, None, 1 + len(searcher.store) // 256))
    typical = sample.sum(axis=0) / (len(sample) + 1)  # never all of a lone photo
    sections = [_section(searcher, answer, typical) for answer in answers[:_MOST_QUERIES]]
    write_page(path, "matches.html", sections=sections, store=searcher.store.path, total=len(answers), rerank=rerank)


def _section(searcher: Searcher, answer: Answer, typical: np.ndarray) -> dict[str, Any]:
    store, describer, query = searcher.store, searcher.describer, answer.query.photo
    results = [
        {"name": store.names[row], "score": score, "picture": thumbnail(searcher.photo(row)), "why": None}
        for row, (_, score) in zip(answer.rows[:_MOST_RESULTS], answer.matches, strict=False)
    ]
    views = ViewConfig(as_stored=describer.model.views.as_stored)  # the grids lie as the model saw the photos
    best = answer.rows[:_EXPLAINED]
    grids = contributions(describer, query, store.rows(best) - typical)
    for result, row, grid in zip(results, best, grids, strict=False):
        with suppress(BadPhoto):  # a store outlives its photos
            (theirs,) = contributions(describer, searcher.photo(row), answer.descriptor[None] - typical)
            result["why"] = _spotlight(query, grid, views), _spotlight(searcher.photo(row), theirs, views)
    return {"name": answer.query.name, "picture": thumbnail(query), "results": results, "total": len(answer.rows)}


def _spotlight(photo: Photo, grid: np.ndarray, views: ViewConfig) -> str:
    """The photo, dimmed to blue-grey except where `grid` is high."""
    pixels = read_views(photo, ImageConfig((_SIDE,), "aspect"), views=views).pixels[0]
    low, high = np.quantile(grid, [0.35, 0.8])
    light = ((grid - low) / max(high - low, 1e-12)).clip(0, 1).astype(np.float32)
    light = np.asarray(Image.fromarray(light).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))[..., None]
    dimmed = 0.2 * pixels.mean(axis=2, keepdims=True) + (5, 15, 45)
    return thumbnail((light * pixels + (1 - light) * dimmed).astype(np.uint8), _SIDE)
