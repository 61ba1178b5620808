"""From a benchmark's descriptors to its rankings, with any distractors and re-ranking."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Query
from landmark_retrieval.config import RerankConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.evaluation.distractors import open_distractors
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.ranks import NamedDescriptors, Reorder, search
from landmark_retrieval.evaluation.scorer import SHOWN, Run
from landmark_retrieval.ranking.reranking import Reranker

if TYPE_CHECKING:
    from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache

BOXES, WHOLE, AS_GIVEN = "cropped to their boxes", "whole photos", "as given"


@dataclass(frozen=True)
class Described:
    """A benchmark's descriptors.

    Attributes:
        choices: How they were made, in words. `choices["queries"]` is `BOXES`, `WHOLE` or `AS_GIVEN`.
        cache: Has the model that made them, if that is ours.
        turns: The user's quarter turns clockwise, by photo.
    """

    benchmark: Benchmark
    queries: NamedDescriptors
    database: NamedDescriptors
    choices: dict[str, str]
    cache: "DescriptorCache | None" = None
    turns: Mapping[str, int] = field(default_factory=dict)


def searched(described: Described, options: EvaluationOptions) -> Run:
    benchmark, cache, choices = described.benchmark, described.cache, dict(described.choices)
    parts, rerank = [described.database], options.rerank
    if options.distractors:
        benchmark, part = open_distractors(options.distractors, benchmark, parts[0].rows.shape[1], cache)
        parts.append(part)
        choices["distractors"] = str(options.distractors)
    choices["re-ranking"] = _in_words(rerank) if rerank else "none"
    whole_queries = benchmark.has_boxes and choices["queries"] == WHOLE
    run = Run(benchmark, (), choices, whole_queries, parts[1].names if parts[1:] else (), turns=described.turns)
    rank = partial(search, benchmark, described.queries, parts, device=options.runtime.device)
    if rerank is None:
        return replace(run, rankings=rank(SHOWN))
    if (needs_photos := Reranker.needs_photos(rerank)) and cache is None:
        raise UserError(f"--rerank {rerank.name} looks at the photos again, so it needs --model or a store.")
    reranker = Reranker(rerank, cache.describer if cache else None)
    return replace(run, rankings=rank(max(SHOWN, reranker.depth), _reorder(reranker, run, needs_photos)))


def _in_words(rerank: RerankConfig) -> str:
    options = ", ".join(f"{name} {value}" for name, value in rerank.options.items())
    return f"{rerank.name} ({options})" if options else str(rerank.name)


def _reorder(reranker: Reranker, run: Run, needs_photos: bool) -> Reorder:
    """The re-ranker is given descriptors and photos, never labels."""

    def reorder(query: Query, vector: np.ndarray, shortlist: np.ndarray, names: list[str]) -> np.ndarray:
        head = shortlist[: reranker.depth]
        if needs_photos:
            query_photo = run.photo(query.photo, None if run.whole_queries else query.box)
            order = reranker(vector, head, query_photo, [run.photo(name) for name in names[: len(head)]]).order
        else:
            order = reranker(vector, head).order
        return np.concatenate([order, np.arange(len(head), len(shortlist))])

    return reorder
