"""The parts that `search` and `evaluate` take from a recipe."""

from dataclasses import dataclass

from landmark_retrieval.config.checks import Options, check_fields, no_options


@dataclass(frozen=True)
class RerankConfig:
    """What re-orders the head of each ranking.

    Args:
        name: neighbours, local, expansion, superglobal, or an import path such as rerankers.py:my_method.
        options: Its keyword arguments, as {name: value, …}. Every method takes depth: how many results it re-orders.
    """

    name: str | None = None
    options: Options = no_options()

    def __post_init__(self) -> None:
        check_fields(self, "rerank.")


@dataclass(frozen=True)
class BenchmarkConfig:
    """What `evaluate` scores on.

    Args:
        name: A built-in benchmark, or an import path such as benchmarks.py:my_benchmark.
        options: Its keyword arguments, as {name: value, …}.
    """

    name: str | None = None
    options: Options = no_options()

    def __post_init__(self) -> None:
        check_fields(self, "benchmark.")
