"""What to score, and under which protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from landmark_retrieval.benchmarks.ground_truth import Benchmark, Protocol
from landmark_retrieval.config import RerankConfig, Runtime
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.model_sources import ModelSource

_APPLIES_TO = {
    "sizes": ("model",),
    "resize": ("model",),
    "whitening": ("model",),
    "upright": ("model",),
    "turns": ("model",),
    "query_descriptors": ("descriptors",),
    "box": ("model", "descriptors"),
    "rerank": ("model", "descriptors"),
    "distractors": ("model", "descriptors"),
}


@dataclass(frozen=True)
class EvaluationOptions:
    """The options of `evaluate`, which documents them. An option that would have no effect is refused."""

    model: ModelSource | None = None
    rankings: Path | None = None
    predictions: Path | None = None
    descriptors: Path | None = None
    query_descriptors: Path | None = None
    photos: Path | None = None
    distractors: Path | None = None
    turns: Path | None = None
    cache: Path | None = None
    subset: bool = False
    box: bool | None = None
    sizes: Sequence[int] | None = None
    resize: Literal["square", "aspect", "shrink", "landscape"] | None = None
    whitening: bool | None = None
    upright: bool | None = None
    rerank: RerankConfig | None = None
    runtime: Runtime = Runtime()

    def __post_init__(self) -> None:
        sources = [
            name for name in ("model", "rankings", "predictions", "descriptors") if getattr(self, name) is not None
        ]
        if len(sources) != 1:
            raise UserError(
                "Say what to score with exactly one of --model, --rankings, --predictions and --descriptors."
            )
        for option, applies_to in _APPLIES_TO.items():
            if getattr(self, option) is not None and sources[0] not in applies_to:
                raise UserError(f"--{option} has no effect with --{sources[0]}. Leave it out.")

    def require_fit(self, protocol: Protocol) -> None:
        """Refuse what is for retrieval if the benchmark is one of recognition, and the other way round."""
        if self.predictions and not protocol.read_answers:
            raise UserError(f"--predictions is for recognition. {protocol.name} takes ranked lists, as --rankings.")
        for option in ("rankings", "rerank", "distractors") if protocol.read_answers else ():
            if getattr(self, option):
                raise UserError(
                    f"--{option} is not for {protocol.name}. Leave it out, or write a submission with `recognise` "
                    "and score that with --predictions."
                )

    def crops(self, benchmark: Benchmark) -> bool:
        """Whether its queries are cropped to their boxes."""
        return benchmark.has_boxes and self.box is not False
