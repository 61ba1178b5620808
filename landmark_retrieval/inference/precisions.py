"""Which arithmetic the backbone runs in, and the backbone prepared for it. The head accumulates in float32."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
import torch.nn.functional as F
from landmark_kernels.layer import HAS_TRITON
from torch import Tensor, nn

from landmark_retrieval.config import Precision
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.families import VGG, Backbone, Transformer
from landmark_retrieval.models.backbones.onednn import on_onednn
from landmark_retrieval.models.backbones.vgg_int8 import Int8VGG


class Stages(Protocol):
    """Runs a range of a backbone's stages, as `Backbone.forward` does."""

    def __call__(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor: ...


def cpu_has_bfloat16() -> bool:
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))


def choose_precision(asked: Precision | None, backbone: Backbone) -> Precision:
    """Resolve auto by a fixed rule, from the backbone, its device and the instruction set."""
    device = backbone.mean.device.type
    can_int8 = isinstance(backbone, VGG) and _on_x86(backbone)
    if asked == "int8" and not can_int8:
        raise UserError("--precision int8 needs a VGG backbone on an x86 CPU with AVX2. Use auto.")
    if asked not in (None, "auto"):
        return asked
    if can_int8:
        return "int8"
    if device == "cuda":
        return "float16"
    return "bfloat16" if device == "cpu" and cpu_has_bfloat16() else "float32"


def prepare(backbone: Backbone, precision: Precision, backend: str) -> Stages:
    """`backbone` for inference. Except in float32 this is a snapshot: prepare again once the weights change."""
    if precision == "int8":
        assert isinstance(backbone, VGG)
        return Int8VGG(backbone)
    on_nvidia = backbone.mean.is_cuda and torch.version.hip is None
    with_triton = backend == "triton" or (backend == "auto" and on_nvidia and HAS_TRITON)
    stages: Stages = backbone
    if precision != "float32":
        stages = _Half(backbone, getattr(torch, precision), fuse=with_triton and isinstance(backbone, VGG))
    is_native = precision == "float32" or (precision == "bfloat16" and cpu_has_bfloat16())
    return on_onednn(stages) if isinstance(backbone, Transformer) and _on_x86(backbone) and is_native else stages


def _on_x86(backbone: Backbone) -> bool:
    return backbone.mean.is_cpu and bool(torch.cpu.get_capabilities().get("avx2"))


class _Half:
    """Autocast, with the weights cast once instead of at every call."""

    def __init__(self, backbone: Backbone, dtype: torch.dtype, fuse: bool) -> None:
        self.backbone, self.dtype = copy.deepcopy(backbone), dtype
        for layer in self.backbone.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)
        if fuse:
            self.backbone.stages = nn.ModuleList(_FusedStage(*stage.children()) for stage in self.backbone.stages)

    def __call__(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        with torch.autocast(x.device.type, self.dtype):
            return self.backbone(x, start, stop)


class _FusedStage(nn.Sequential):
    """A VGG stage in which each convolution's bias, ReLU and pool are one Triton kernel."""

    def forward(self, x: Tensor) -> Tensor:
        from landmark_kernels.activation import bias_relu_pool

        for index, layer in enumerate(self):
            if layer is self[-1] and isinstance(layer, nn.Conv2d):
                x = layer(x)
            elif isinstance(layer, nn.Conv2d):
                assert layer.bias is not None
                pool = 2 if isinstance(self[index + 2], nn.MaxPool2d) else 1
                x = bias_relu_pool(F.conv2d(x, layer.weight, padding=1), layer.bias, pool)
        return x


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
