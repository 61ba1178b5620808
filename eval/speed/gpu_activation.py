"""The kernel for bias, ReLU and pool against eager PyTorch and `torch.compile`, on VGG's largest map."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from landmark_kernels.activation import bias_relu_pool

from eval.harness import record_gpu, side_by_side
from eval.speed.contenders import ON_GPU, gpu_lineup

SHAPE, CALLS = ((64, 64, 336, 336), 20) if ON_GPU else ((2, 64, 6, 6), 1)


def eager(x, bias, pool):
    x = (x + bias[:, None, None]).relu_()
    return F.max_pool2d(x, pool) if pool > 1 else x


def repeat(form, *arguments):
    for _ in range(CALLS):
        form(*arguments)
    if ON_GPU:
        torch.cuda.synchronize()


def main():
    lineup, cells = gpu_lineup(), []
    compiled = torch.compile(eager, dynamic=False, backend=lineup.compiler)
    forms = {"fused": bias_relu_pool, "eager": eager, "compiled": compiled}
    torch.manual_seed(0)
    for dtype, pool in itertools.product(("bfloat16", "float16"), (1, 2)):
        x, bias = (torch.randn(shape, device=lineup.device).to(getattr(torch, dtype)) for shape in (SHAPE, SHAPE[1]))
        arguments = x.contiguous(memory_format=torch.channels_last), bias, pool
        for form in bias_relu_pool, compiled:
            torch.testing.assert_close(form(*arguments), eager(*arguments))
        seconds = side_by_side({name: partial(repeat, form, *arguments) for name, form in forms.items()})
        microseconds = {name: 1e6 * each / CALLS for name, each in seconds.items()}
        cells.append({"dtype": dtype, "pool": pool, "microseconds": microseconds})
        record_gpu("activation", {"shape": SHAPE, "cells": cells})


if __name__ == "__main__":
    main()
