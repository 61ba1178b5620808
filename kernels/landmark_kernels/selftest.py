"""Before a kernel's first use on a device: does it build there, and agree with PyTorch on a tiny input?

Triton builds a launcher with the system's C compiler, which slim CUDA images lack. Each check returns what is wrong,
or an empty string.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from textwrap import shorten

import torch
import torch.nn.functional as F
from torch import Tensor

from landmark_kernels import ops, reference
from landmark_kernels.plan import chip

_Pairs = list[tuple[Tensor, Tensor]]


@functools.cache
def netvlad_failure(
    device: torch.device, dtype: torch.dtype, dim: int, clusters: int, pools: tuple[int, ...], backward: bool
) -> str:
    """Kernels are compiled for each of these, so these are the ones that the caller is about to use."""

    def results(photos: int) -> _Pairs:
        side = max(pools) + 1
        shapes = (photos, dim, side, side), (clusters, dim), (photos, clusters * dim)
        features, centroids, gradient = _normal(device, *shapes)
        centroids *= 0.5 * dim**-0.5
        inputs = [features.to(dtype), 4 * centroids, centroids.sum(dim=1), centroids]
        inputs = [each.requires_grad_(backward) for each in inputs]
        heads: list[Callable[..., Tensor]] = [ops.netvlad, reference.netvlad]
        both = [head(*inputs, sorted(pools)) for head in heads]
        ours, theirs = ([each, *(torch.autograd.grad(each, inputs, gradient) if backward else ())] for each in both)
        return list(zip(ours, theirs, strict=True))

    counts = {1, chip(device).multiprocessors}  # few photos and many take other tiles
    return _failure(
        lambda: [pair for n in counts for pair in results(n)], tolerance=0.02 if dtype == torch.float32 else 0.1
    )


@functools.cache
def activation_failure(device: torch.device, dtype: torch.dtype) -> str:
    def results() -> _Pairs:
        from landmark_kernels.activation import bias_relu_pool

        x, bias = (each.to(dtype) for each in _normal(device, (1, 64, 4, 4), (64,)))
        return [(bias_relu_pool(x, bias, n), F.max_pool2d(F.relu(x + bias[:, None, None]), n)) for n in (1, 2)]

    return _failure(results, tolerance=0.02)


def _normal(device: torch.device, *shapes: tuple[int, ...]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=torch.float32).to(device) for shape in shapes]


def _failure(results: Callable[[], _Pairs], tolerance: float) -> str:
    def compare() -> str:
        pairs = [(ours.detach().float(), theirs.detach().float()) for ours, theirs in results()]
        # Against the largest result too, since a gradient that cancels to nothing is all rounding.
        floor = 0.01 * max(float(theirs.norm()) for _, theirs in pairs)
        errors = [float((ours - theirs).norm() / (theirs.norm() + floor)) for ours, theirs in pairs]
        return "" if all(error <= tolerance for error in errors) else f"is off by {max(errors):.0%} on a test input"

    # In a thread of its own, which the caller's autocast, no_grad and fake tensors do not reach.
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(compare).result()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the compiler, the assembler and the driver each raise their own
            return f"cannot be built here ({shorten(f'{type(error).__name__}: {error}', 300)})"
