"""Who takes part in a comparison, on a CPU, on a GPU, and in the rehearsal of the GPU check."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from eval.harness import side_by_side, use_interpreter
from landmark_retrieval import Runtime
from landmark_retrieval.inference.precisions import cpu_has_bfloat16
from landmark_retrieval.threads import cores

ON_GPU = torch.cuda.is_available()


class Lineup(NamedTuple):
    """Our runtimes, the default first, and the settings among which the baseline finds its best."""

    device: str
    ours: list[Runtime]
    precisions: list[str]
    batches: list[int]
    workers: list[int]
    compiler: str | None


class Contender(NamedTuple):
    name: str
    precision: str
    ours: bool
    run: Callable[[], object]


def cpu_lineup(compiler: str | None) -> Lineup:
    precisions = ["bfloat16"] * cpu_has_bfloat16() + ["float32"]
    ours = [Runtime("cpu", precision) for precision in ("auto", *precisions)]
    return Lineup("cpu", ours, precisions, [1, 8], sorted({0, 1, cores()}), compiler)


def gpu_lineup() -> Lineup:
    """Without a GPU, the same code runs on the CPU, with the kernels in Triton's interpreter."""
    if ON_GPU:
        return Lineup("cuda", [Runtime()], ["float16"], [32, 128], sorted({cores() // 2, cores()}), "inductor")
    use_interpreter()
    return Lineup("cpu", [Runtime("cpu", "float16", "triton", batch_size=4)], ["float16"], [4], [0, 1], "aot_eager")


def runtime_options(runtime: Runtime) -> list[str]:
    """A runtime as words for the command line."""
    return [f"--{name}={value}" for name, value in vars(runtime).items() if value not in (None, "auto")]


def race(contenders: Sequence[Contender], repeats: int) -> list[dict]:
    """The rows of a table, timed side by side."""
    seconds = side_by_side({each.name: each.run for each in contenders}, repeats)
    return [
        {"name": name, "precision": precision, "ours": ours, "seconds": seconds[name]}
        for name, precision, ours, _ in contenders
    ]
