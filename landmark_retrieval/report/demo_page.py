"""The demo's page: the same queries before and after training."""

from pathlib import Path
from typing import Any

from landmark_retrieval.evaluation.results import rounded
from landmark_retrieval.evaluation.scorer import Scored
from landmark_retrieval.report.page import thumbnail, write_page

_QUERIES, _RESULTS = 10, 4


def write_report(path: Path, before: Scored, after: Scored) -> None:
    """Shown are the first photos of the first buildings, however they fared."""
    run = after.run
    firsts: dict[str, int] = {}
    for index, query in enumerate(run.benchmark.queries):
        firsts.setdefault(query.landmark, index)

    def row(index: int) -> dict[str, Any]:
        query = run.benchmark.queries[index]
        (truth,) = query.truth.values()
        found = [
            [(thumbnail(run.photo(name)), name in truth.positives) for name in scored.tops[index][:_RESULTS]]
            for scored in (before, after)
        ]
        return {"name": query.landmark, "photo": thumbnail(run.photo(query.photo)), "found": found}

    rows = [row(index) for index in list(firsts.values())[:_QUERIES]]
    maps = [rounded(each.map, each.settings[each.headline].interval) for each in (before.result, after.result)]
    write_page(path, "demo.html", maps=maps, photos=after.result.photos, buildings=len(firsts), rows=rows)
