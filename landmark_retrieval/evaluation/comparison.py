"""A paired comparison of two results on the same queries and photos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation import gap, statistics
from landmark_retrieval.evaluation.results import Result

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


def _difference(first: Result, second: Result, setting: str, depth: int | None) -> Difference:
    scores = [score for score in first.per_query if score.setting == setting]
    by_query = {score.query: score for score in second.per_query if score.setting == setting}
    others = [by_query[score.query] for score in scores]
    pairs = [pair for pair in zip(scores, others, strict=True) if pair[0].positives or first.metric != "GAP"]
    before, after = np.array([[score.recall_at(depth) if depth else score.ap for score in pair] for pair in pairs]).T
    gains, landmarks = (after - before).tolist(), [score.landmark for score, _ in pairs]
    if first.metric == "GAP":
        # Two systems' confidences have different scales, so their guesses cannot be swapped.
        drawn, count = gap.resampled(others) - gap.resampled(scores), len(set(landmarks))
        interval, p_value = statistics.percentiles(drawn, count), statistics.drawn_p_value(drawn, count)
    else:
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
