"""Where and how a model runs. None of this is stored with the model."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from landmark_retrieval.config.checks import check_fields

Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]


@dataclass(frozen=True)
class Runtime:
    """Where and how the model runs.

    Args:
        device: auto, cpu, cuda, cuda:N or mps.
        precision: The backbone's arithmetic. Unless given: float32 for evaluate, auto elsewhere.
        backend: What runs the NetVLAD head. auto takes Triton on CUDA and PyTorch elsewhere.
        batch_size: Photos described at once on a GPU. Unless given: 128 for a transformer, and otherwise 64.
    """

    device: str = "auto"
    precision: Literal[Precision, None] = None
    backend: Literal["auto", "triton", "torch"] = "auto"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        check_fields(self, "", batch_size=1)

    def preferring(self, precision: Precision) -> Self:
        """These settings, with `precision` unless the user chose one."""
        return replace(self, precision=self.precision or precision)
