"""A paired comparison of two results on the same queries and photos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation import statistics
from landmark_retrieval.evaluation.results import QueryScore, Result

_LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    """The second result's `metric` less the first's, in one setting, and on how many queries it is better or worse."""

    benchmark: str
    label: str
    setting: str
    metric: str
    first: float
    second: float
    difference: float
    interval: Sequence[float] | None
    p_value: float
    real: bool
    better: int
    worse: int
    queries: int
    landmarks: int
    groups: str


def differences(first: Sequence[Result], second: Sequence[Result]) -> list[Difference]:
    """One for each benchmark and setting, with each benchmark's headline setting first. Places have one a recall."""
    others = {result.benchmark: result for result in second}
    if {result.benchmark for result in first} != others.keys():
        one, other = (", ".join(result.benchmark for result in results) for results in (first, second))
        raise UserError(f"These are results of different benchmarks: {one} against {other}.")
    found = []
    for result in first:
        other_result = others[result.benchmark]
        _require_same(result, other_result)
        settings = sorted(result.settings, key=result.headline.__ne__)
        depths = [int(depth) for depth in result.recall] if result.metric == "Recall@1" else [None]
        found += [_difference(result, other_result, setting, depth) for setting in settings for depth in depths]
    return found


def _require_same(first: Result, second: Result) -> None:
    kinds = [kind for kind, value in first.fingerprints.items() if second.fingerprints.get(kind) != value]
    one, other = ({(score.query, score.setting) for score in result.per_query} for result in (first, second))
    if kinds or one != other:
        raise UserError(
            f"These results differ in their {' and '.join(kinds or ['queries'])}, so they cannot be paired: "
            f"{first.label} ({first.counts}) against {second.label} ({second.counts}). "
            "Evaluate both on the same photos and labels."
        )


def _value(score: QueryScore, depth: int | None) -> float:
    """A query's recall at `depth`, or else its AP."""
    return score.ap if depth is None else 100.0 * (score.rank is not None and score.rank <= depth)


def _difference(first: Result, second: Result, setting: str, depth: int | None) -> Difference:
    scores = [score for score in first.per_query if score.setting == setting]
    others = {score.query: score for score in second.per_query if score.setting == setting}
    before = [_value(score, depth) for score in scores]
    after = [_value(others[score.query], depth) for score in scores]
    gains, landmarks = [b - a for a, b in zip(before, after, strict=True)], [score.landmark for score in scores]
    interval, p_value = statistics.interval(gains, landmarks), statistics.p_value(gains, landmarks)
    return Difference(
        benchmark=first.benchmark,
        label=first.label,
        setting=setting,
        metric=f"Recall@{depth}" if depth else first.metric,
        first=float(np.mean(before)),
        second=float(np.mean(after)),
        difference=float(np.mean(gains)),
        interval=interval,
        p_value=p_value,
        real=p_value < _LEVEL and interval is not None and not interval[0] <= 0 <= interval[1],
        better=sum(gain > 0 for gain in gains),
        worse=sum(gain < 0 for gain in gains),
        queries=len(gains),
        landmarks=len(set(landmarks)),
        groups=first.groups,
    )
