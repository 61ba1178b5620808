"""What an evaluation found, and its files. Every score here runs from 0 to 100."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from landmark_retrieval.data.csv_files import as_text
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import read_manifest, write_text
from landmark_retrieval.outputs import require_our_file

_KIND, _VERSION = "result", 1
_COLUMNS = ["benchmark", "query", "landmark", "setting", "positives", "ap"]


@dataclass(frozen=True)
class QueryScore:
    """One query's AP in one setting, and the `rank` from 1 of its first right result.

    For places, `ap` is its Recall@1. For recognition, `rank` is its guess's among all, and `ap` the precision there.
    """

    query: str
    landmark: str
    setting: str
    positives: int
    ap: float
    rank: int | None = None

    def recall_at(self, depth: int) -> float:
        return 100.0 * (self.rank is not None and self.rank <= depth)


@dataclass(frozen=True)
class Score:
    """One setting's mAP, its 95% interval, what that rests on, and the benchmark's other metrics."""

    map: float
    interval: Sequence[float] | None
    queries: int
    landmarks: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Result:
    """One benchmark's result. docs/evaluation.md explains each field."""

    benchmark: str
    label: str
    map: float
    metric: str
    headline: str
    subset: bool
    queries: int
    photos: int
    all_queries: int
    all_photos: int
    distractors: int
    ranked: int | None
    protocol: dict[str, str]
    settings: dict[str, Score]
    published: dict[str, float]
    notes: list[str]
    fingerprints: dict[str, str]
    per_query: list[QueryScore]
    recall: dict[str, float] = field(default_factory=dict)
    groups: str = "landmarks"

    @property
    def counts(self) -> str:
        """How much of the benchmark was scored, in words."""
        text = f"{self.queries:,} queries" + (f", {self.photos:,} photos" if self.photos else "")
        if self.subset:
            text = f"a subset of {self.benchmark}, {self.queries:,} of {self.all_queries:,} queries"
            text += f" and {self.photos:,} of {self.all_photos:,} photos" if self.photos else ""
        text += f", {self.distractors:,} distractors" if self.distractors else ""
        return text + (f"; {self.ranked:,} distinct photos ranked" if self.ranked is not None else "")


def span(interval: Sequence[float] | None) -> str:
    """An interval in words."""
    return "none" if interval is None else "{:.1f} to {:.1f}".format(*interval)


def rounded(figure: float, interval: Sequence[float] | None) -> str:
    """A figure with only the digits that mean something: 79.83 within ±9 is 80."""
    margin = (interval[1] - interval[0]) / 2 if interval else 0
    return f"{figure:.{0 if margin >= 2 or not margin else 1 if margin >= 0.2 else 2}f}"


def table(result: Result, exact: bool = True) -> list[list[str]]:
    """A header, and a row for each setting. A lone setting has no name to show.

    `exact` figures are for checking against another scorer. Otherwise they are `rounded`.
    """
    rows = [["setting", result.metric, "95% interval", *result.settings[result.headline].metrics, "queries"]]
    for setting, score in result.settings.items():
        if exact:
            cells = [f"{score.map:.4f}", span(score.interval), *(f"{value:.2f}" for value in score.metrics.values())]
        else:
            cells = [rounded(value, score.interval) for value in (score.map, *score.metrics.values())]
            cells.insert(1, " to ".join(rounded(end, score.interval) for end in score.interval or ()) or "none")
        rows.append([setting, *cells, f"{score.queries:,}"])
    return [row[1:] for row in rows] if result.headline == "all" else rows


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    """The first result at the top level, so that `map` is always there, and any others under `others`."""
    first, *others = map(asdict, results)
    return {"format": f"landmark-retrieval {_KIND}", "version": _VERSION, **first, "others": others}


def write_json(path: Path, results: Sequence[Result]) -> None:
    write_text(path, json.dumps(as_json(results), indent=1) + "\n")


def read_json(path: Path) -> list[Result]:
    """The results that `--out` wrote, or `--json` printed."""
    if not path.is_file():
        raise UserError(f"There is no result at {path}. `evaluate --out` writes one.")
    content = read_manifest(path, _KIND, _VERSION)
    try:
        return [_result(each) for each in (content, *content["others"])]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"The result {path} is damaged ({error!r}). Evaluate again.") from error


def _result(content: Any) -> Result:
    import msgspec

    result = msgspec.convert(content, Result)
    if not all(0 <= score.ap <= 100 + 1e-9 for score in result.per_query):
        raise ValueError("an AP is out of range")
    scored = {score.setting for score in result.per_query}
    if scored != result.settings.keys() or result.headline not in scored:
        raise ValueError("its queries do not fit its settings")
    return result


def write_csv(path: Path, results: Sequence[Result]) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    for result in results:
        for score in result.per_query:
            names = map(as_text, (result.label, score.query, score.landmark, score.setting))
            writer.writerow([*names, score.positives, f"{score.ap:.6f}"])
    write_text(path, text.getvalue())


def check_json_path(path: Path) -> None:
    require_our_file(path, f'"format": "landmark-retrieval {_KIND}"', "result", "--out")


def check_csv_path(path: Path) -> None:
    require_our_file(path, ",".join(_COLUMNS), "table", "--csv")
