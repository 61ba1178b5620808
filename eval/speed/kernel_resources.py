"""Compile every kernel configuration for each chip, without a GPU, and record what it takes of the chip.

The head's own launchers run, with compilation in place of each launch, so these are the kernels users get.
"""

import argparse
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

os.environ.pop("TRITON_INTERPRET", None)  # Triton reads this as it is imported.

import torch
import triton
from landmark_kernels import activation, fused, plan
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from eval.harness import record

CHIPS = (75, 80, 86, 90, 100)
MULTIPROCESSORS = 132
PAPER = {"dim": 512, "clusters": 64, "pools": [2, 3]}
ODD = {"dim": 300, "clusters": 200, "pools": [1, 2, 3]}
WEIGHTED = {"dim": 40, "clusters": 32, "pools": [1]}
PRECISIONS = {"float32": torch.float32, "tf32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
TENSOR_CORE_INSTRUCTIONS = r"tcgen05\.mma|wgmma\.mma_async|mma\.sync"


def configurations(capability: int) -> Iterator[tuple[str, dict]]:
    """The paper's head in each precision; on an H100 also one with ragged tiles, and the default recipe's."""
    for precision in PRECISIONS if capability >= 80 else ("float32", "float16"):
        yield precision, PAPER
    if capability == 90:
        yield "bfloat16", ODD
        yield "float32", WEIGHTED


def compile_head(
    capability: int, precision: str, head: dict, photos: int, height: int, width: int
) -> list[tuple[CompiledKernel, int]]:
    """The kernels of a forward and backward pass and of VGG's activation, each with its number of programs."""
    launches = []
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, grid, warmup, **options):
        launches.append((run(kernel, *arguments, grid=grid, warmup=True, **options), torch.Size(grid).numel()))

    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    features = torch.empty(photos, height, width, head["dim"], dtype=PRECISIONS[precision]).permute(0, 3, 1, 2)
    matrix, bias = torch.empty(head["clusters"], head["dim"]), torch.empty(head["clusters"])
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(plan, "chip", lambda device: plan.Chip(capability, MULTIPROCESSORS)),
    ):
        importance = torch.empty(photos, height, width) if head is WEIGHTED else None
        saved = fused.forward(features, matrix, bias, matrix, head["pools"], importance)
        fused.backward(saved[0], features, matrix, bias, matrix, list(saved), head["pools"], to_features=True)
        for pool in (1, 2):
            activation.bias_relu_pool(features, features.new_empty(head["dim"]), pool)
    return launches


def resources(kernel: CompiledKernel) -> dict:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
        registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
        # A stack frame may go unused: a spill is a store to it.
        code = (
            subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, "-sass", cubin.name],
                text=True,
                env={"PATH": str(Path(triton.knobs.nvidia.nvdisasm.path).parent)},
                stderr=subprocess.DEVNULL,
            )
            if stack
            else ""
        )
    instruction = re.search(TENSOR_CORE_INSTRUCTIONS, kernel.asm["ptx"])
    return {
        "registers": registers,
        "spills": len(re.findall(r"\bSTL\b", code)),
        "shared_bytes": kernel.metadata.shared,
        "tensor_cores": instruction and instruction[0],
        "atomics": len(re.findall(r"^\s*(?:@\S+ )?(?:atom|red)\.", kernel.asm["ptx"], re.MULTILINE)),
    }


def survey(capability: int) -> tuple[list[dict], int]:
    """A row for each distinct kernel, and how many more kernels other sizes of batch and map then needed."""
    rows, recompiled = [], 0
    for precision, head in configurations(capability):
        known = set()
        for photos in (18, 1):
            for kernel, programs in compile_head(capability, precision, head, photos, 21, 21):
                if kernel.hash not in known:
                    known.add(kernel.hash)
                    where = {"chip": f"sm_{capability}", "precision": precision, **head, "photos": photos}
                    rows.append({"kernel": kernel.name, **where, "programs": programs, **resources(kernel)})
        for size in [(1, 3, 3), (16, 16, 32), (33, 14, 17), (1, 64, 48)]:
            launches = compile_head(capability, precision, head, *size)
            recompiled += len({kernel.hash for kernel, _ in launches} - known)
    return rows, recompiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, nargs="+", default=CHIPS, choices=CHIPS)
    surveys = [survey(capability) for capability in parser.parse_args().chips]
    record(
        "kernel_resources",
        {
            "triton": triton.__version__,
            "recompiled_for_other_sizes": sum(recompiled for _, recompiled in surveys),
            "kernels": [row for rows, _ in surveys for row in rows],
        },
    )


if __name__ == "__main__":
    main()
