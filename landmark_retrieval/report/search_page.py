"""The report of `search`: each query's results with their confidence, and what matched in the best ones."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from landmark_retrieval.data.photos.reading import BadPhoto, Photo
from landmark_retrieval.models.backbones.foreign import FOREIGN
from landmark_retrieval.ranking.local_matching import Matcher
from landmark_retrieval.ranking.matches import LIKELY
from landmark_retrieval.ranking.searcher import Answer, Searcher
from landmark_retrieval.report.page import Picture, picture, write_page

_MOST_QUERIES, _MOST_RESULTS, _MOST_PAIRS = 50, 100, 3
# Longer sides in pixels. Only the first results are large, or a long list would make a file of 100 MB.
_PAIR_SIDE, _LARGE_SIDE, _SMALL_SIDE, _LARGE_RESULTS = 512, 384, 224, 12
_SAME_PHOTO = 0.999


def write_matches(path: Path, searcher: Searcher, answers: list[Answer], rerank: str | None) -> None:
    """Write a section for each of the first queries."""
    matcher = None if searcher.describer.model.config.backbone == FOREIGN else Matcher(searcher.describer)
    sections = [_section(searcher, matcher, answer) for answer in answers[:_MOST_QUERIES]]
    write_page(path, "matches.html", sections=sections, store=searcher.store.path, total=len(answers), rerank=rerank)


def _section(searcher: Searcher, matcher: Matcher | None, answer: Answer) -> dict[str, Any]:
    query, results = answer.query.photo, list[dict[str, Any]]()
    assert query is not None
    for rank, (row, match) in enumerate(zip(answer.rows[:_MOST_RESULTS], answer.matches, strict=False), 1):
        shown = _picture(searcher.photo(row), _LARGE_SIDE if rank <= _LARGE_RESULTS else _SMALL_SIDE)
        results.append({"rank": rank, "match": match, "picture": shown})
    return {
        "name": answer.query.name,
        "picture": _picture(replace(query, box=None), _PAIR_SIDE),
        "box": query.box,
        "likely": [result for result in results if result["match"].confidence >= LIKELY],
        "unlikely": [result for result in results if result["match"].confidence < LIKELY],
        "total": len(answer.rows),
        "pairs": list(_pairs(searcher, matcher, answer, query)) if matcher else [],
    }


def _pairs(searcher: Searcher, matcher: Matcher, answer: Answer, query: Photo) -> Iterator[dict[str, Any]]:
    """Only likely results with verified matches are drawn: any two buildings have windows in common."""
    worth_drawing = [
        (searcher.photo(row), match.name)
        for row, match in zip(answer.rows, answer.matches, strict=True)
        if match.confidence >= LIKELY and (match.cosine or match.score) < _SAME_PHOTO
    ]
    for photo, name in worth_drawing[:_MOST_PAIRS]:
        with suppress(BadPhoto):
            (found,) = matcher(query, [photo])
            if len(found.points):
                here, there = found.points[:, :2], found.points[:, 2:]
                hues = 280 * (here[:, 0] - here[:, 0].min()) / (np.ptp(here[:, 0]) or 1)
                marks = {"query_points": here, "points": there, "colours": [f"hsl({hue:.0f} 95% 55%)" for hue in hues]}
                yield {"name": name, "picture": picture(photo, _PAIR_SIDE), "box": found.box, **marks}


def _picture(photo: Photo, side: int) -> Picture | None:
    try:
        return picture(photo, side)
    except BadPhoto:  # a store outlives its photos
        return None
