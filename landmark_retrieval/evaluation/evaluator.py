"""From a benchmark's folder to each query's ranking, whichever of a model, descriptors and ranked lists is scored."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Protocol
from landmark_retrieval.evaluation import given_descriptors, ranked_lists
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.scorer import Run
from landmark_retrieval.evaluation.searching import searched


def runs(protocols: Sequence[Protocol], folder: Path, options: EvaluationOptions) -> Iterator[Run]:
    """Each benchmark's rankings. Under torchrun, every process calls this."""
    if options.rankings:
        return (ranked_lists.run(protocol, folder, options.rankings, options) for protocol in protocols)
    if options.descriptors:
        described = given_descriptors.read_all(protocols, folder, options.descriptors, options)
    else:
        from landmark_retrieval.evaluation import model_descriptors  # which needs torch

        assert options.model
        described = model_descriptors.describe_all(protocols, folder, options.model, options)
    return (searched(each, options) for each in described)
