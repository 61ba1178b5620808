"""Which arithmetic a device is fastest in, and the flags of torch that a GPU's work needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from landmark_retrieval.config import Precision
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.host import shared


@cache
def cpu_has_avx512() -> bool:
    """Whether torch uses it, which `ATEN_CPU_CAPABILITY` can forbid."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def cpu_has_bfloat16() -> bool:
    cpu = torch.cpu.get_capabilities()
    return cpu_has_avx512() and bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))


def is_x86(device: torch.device) -> bool:
    """Whether oneDNN's AVX2 kernels run there."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))


def choose_precision(
    asked: Precision | None, device: torch.device, has_int8: bool, int8_is_close: Callable[[], bool]
) -> Precision:
    """Resolve auto by a fixed rule, from the device and from whether the backbone has a faithful int8 form."""
    can_int8 = has_int8 and is_x86(device)
    if asked == "int8" and not can_int8:
        raise UserError(
            "--precision int8 needs a VGG, a plain ViT such as DINOv2, or a plain ResNet made after version 0.2.0, "
            "on an x86 CPU with AVX2. Use auto."
        )
    if asked not in (None, "auto"):
        return asked
    if can_int8 and int8_is_close():
        return "int8"
    if device.type == "cuda":
        return "float16"
    return "bfloat16" if device.type == "cpu" and cpu_has_bfloat16() else "float32"


@shared
@contextmanager
def true_float32() -> Iterator[None]:
    """Turn off TF32, which cuDNN otherwise uses for float32 convolutions."""
    switches = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value


@shared
@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each batch size and token count. torch's other attention kernels need none."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)
