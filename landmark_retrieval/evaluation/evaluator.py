"""From a benchmark's folder to each query's ranking or guess, whether from a model, descriptors or another tool."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from landmark_retrieval.benchmarks.ground_truth import Protocol
from landmark_retrieval.evaluation import given_descriptors, guesses, ranked_lists
from landmark_retrieval.evaluation.options import EvaluationOptions
from landmark_retrieval.evaluation.scorer import Run
from landmark_retrieval.evaluation.searching import searched


def runs(protocols: Sequence[Protocol], folder: Path, options: EvaluationOptions) -> Iterator[Run]:
    """Each benchmark's rankings. Under torchrun, every process calls this."""
    for protocol in protocols:
        options.require_fit(protocol)
    if options.predictions:
        return (guesses.submitted(protocol, folder, options.predictions, options.subset) for protocol in protocols)
    if options.rankings:
        return (ranked_lists.run(protocol, folder, options.rankings, options) for protocol in protocols)
    if options.descriptors:
        described = given_descriptors.read_all(protocols, folder, options.descriptors, options)
    else:
        from landmark_retrieval.evaluation import model_descriptors  # which needs torch

        assert options.model
        described = model_descriptors.describe_all(protocols, folder, options.model, options)
    return (
        guesses.recognised(each) if each.benchmark.protocol.read_answers else searched(each, options)
        for each in described
    )
