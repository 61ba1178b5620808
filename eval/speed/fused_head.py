"""The fused head against eager PyTorch and `torch.compile`: time and peak memory, on the same inputs.

Times are wall-clock over many calls in a row, so they include what the host spends on launches. Without a
GPU this only rehearses at a tiny size in Triton's interpreter, and records nothing.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from landmark_kernels import netvlad, reference
from torch import Tensor

from eval.harness import record_gpu, side_by_side
from eval.speed.contenders import ON_GPU, gpu_lineup
from eval.speed.head_baselines import eager_head

Head = Callable[..., Tensor]
Inputs = list[Tensor]

DEVICE = "cuda" if ON_GPU else "cpu"
DIM = 512 if ON_GPU else 16
STRIDE = 16
# (photos, pixels a side, clusters). `torch.compile` tunes a shared graph to the first size it sees, so
# a middling map and K come first.
TARGETS = [(18, 336, 64), (256, 336, 64)] if ON_GPU else [(2, 64, 4)]
GRID = itertools.product((256, 18, 1), (504, 336, 224, 1024), (64, 16, 256)) if ON_GPU else [(3, 80, 6)]
OTHER_SIZES = [size for size in GRID if size not in TARGETS]
SECONDS_A_TURN = 0.03
BYTES_PAST_THE_CACHE = 128 * 2**20 if ON_GPU else 1
LEAST_COSINE = 0.99


def generate(photos: int, side: int, clusters: int, dtype: torch.dtype) -> list[Inputs]:
    """Sets of inputs to take in turn, so that a small map does not stay in the GPU's cache between calls.

    A map is coarse patches plus noise, and the centroids lie among its local vectors, as k-means leaves them.
    """
    torch.manual_seed(0)
    patches = torch.randn(clusters, DIM, device=DEVICE, dtype=dtype)

    def feature_map() -> Tensor:
        coarse = torch.randint(clusters, (photos, side // 4 + 1, side // 4 + 1), device=DEVICE)
        fine = patches[coarse.repeat_interleave(4, dim=1).repeat_interleave(4, dim=2)[:, :side, :side]]
        return (10 * fine + 10 * torch.randn_like(fine)).permute(0, 3, 1, 2)

    size = photos * side * side * DIM * dtype.itemsize
    maps = [feature_map() for _ in range(math.ceil(BYTES_PAST_THE_CACHE / size))]
    vectors = reference.local_vectors(maps[0][:8], (2, 3)).flatten(0, 1)
    centroids = 0.7 * F.normalize(patches.float() + vectors.mean(dim=0) * math.sqrt(DIM))
    parameters = [60 * centroids, -30 * centroids.square().sum(dim=1), centroids]
    return [[tensor.requires_grad_() for tensor in (features, *parameters)] for features in maps]


def forward(head: Head, inputs: Inputs, gradient: Tensor) -> list[Tensor]:
    with torch.no_grad():
        return [head(*inputs)]


def forward_and_backward(head: Head, inputs: Inputs, gradient: Tensor) -> list[Tensor]:
    descriptors = head(*inputs)
    d_features, d_weight, _, d_centroids = torch.autograd.grad(descriptors, inputs, gradient)
    # The bias's gradient is not compared: in half precision the baselines' is mostly rounding.
    return [descriptors.detach(), d_features, d_weight, d_centroids]


def repeat(step: Callable[[Inputs], object], sets: "itertools.cycle[Inputs]", calls: int) -> None:
    for inputs in itertools.islice(sets, calls):
        step(inputs)
    if ON_GPU:
        torch.cuda.synchronize()


def peak_megabytes(step: Callable[[Inputs], object], inputs: Inputs) -> float | None:
    """The most that one call allocates beyond its inputs, results included."""
    if not ON_GPU:
        return None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(inputs)
    return round((torch.cuda.max_memory_allocated() - before) / 1e6, 2)


def least_cosine(ours: list[Tensor], theirs: list[Tensor]) -> float:
    pairs = zip(ours, theirs, strict=True)
    cosines = [F.cosine_similarity(a.flatten().float(), b.flatten().float(), dim=0, eps=1e-20) for a, b in pairs]
    return round(torch.stack(cosines).min().item(), 5)


def measure(steps: dict[str, Callable[[Inputs], list[Tensor]]], sets: list[Inputs]) -> dict:
    # These first calls also compile.
    ours = steps["fused"](sets[0])
    cosines = {name: least_cosine(ours, step(sets[0])) for name, step in steps.items() if name != "fused"}
    del ours
    turns = {name: partial(repeat, step, itertools.cycle(sets)) for name, step in steps.items()}
    once = side_by_side({name: partial(turn, 1) for name, turn in turns.items()}, repeats=3 if ON_GPU else 1)
    calls = {name: math.ceil(SECONDS_A_TURN / seconds) for name, seconds in once.items()}
    seconds = side_by_side(
        {name: partial(turn, calls[name]) for name, turn in turns.items()}, repeats=5 if ON_GPU else 1
    )
    return {
        "microseconds": {name: round(1e6 * seconds[name] / calls[name], 1) for name in steps},
        "peak_megabytes": {name: peak_megabytes(step, sets[0]) for name, step in steps.items()},
        "least_cosine_with_fused": cosines,
    }


def run_cell(heads: dict[str, Head], cell: tuple[int, int, int], dtype: torch.dtype) -> dict:
    photos, pixels, clusters = cell
    sets = generate(photos, pixels // STRIDE, clusters, dtype)
    if cell not in TARGETS:
        # Compiling for each cell would take many minutes, so the cells without a target share graphs.
        for features, *parameters in sets:
            torch._dynamo.maybe_mark_dynamic(features, [0, 2, 3])
            for parameter in parameters:
                torch._dynamo.maybe_mark_dynamic(parameter, 0)
    gradient = torch.randn(photos, clusters * DIM, device=DEVICE)
    result: dict = {"photos": photos, "pixels": pixels, "clusters": clusters, "compiled_for_this_size": cell in TARGETS}
    for work in (forward, forward_and_backward):
        steps = {name: partial(work, head, gradient=gradient) for name, head in heads.items()}
        try:
            result[work.__name__] = measure(steps, sets)
        except torch.OutOfMemoryError:
            result[work.__name__] = {"skipped": "out of memory"}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--other-sizes", action="store_true", help="a grid of sizes, in place of those with a target")
    arguments, lineup = parser.parse_args(), gpu_lineup()
    # Past its limit, `torch.compile` would run eagerly; with `fullgraph` it raises instead.
    torch._dynamo.config.recompile_limit = 64
    heads = {
        "fused": partial(netvlad, backend="triton"),
        "eager": eager_head,
        "compiled": torch.compile(eager_head, fullgraph=True, dynamic=False, backend=lineup.compiler),
    }
    part, sizes = ("head_sizes", OTHER_SIZES) if arguments.other_sizes else ("head", TARGETS)
    cells = []
    for size in sizes:
        cells.append(cell := run_cell(heads, size, getattr(torch, arguments.dtype)))
        for work in "forward", "forward_and_backward":
            cosines = cell[work].get("least_cosine_with_fused", {})
            assert all(each >= LEAST_COSINE for each in cosines.values()), f"the heads disagree at {size}: {cosines}"
        record_gpu(part, {"dtype": arguments.dtype, "dim": DIM, "cells": cells})


if __name__ == "__main__":
    main()
