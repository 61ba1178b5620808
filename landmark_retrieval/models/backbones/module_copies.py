"""Copies of a caller's module, which itself is never changed, moved or trained."""

import copy
from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn


def own_copy(module: nn.Module) -> nn.Module:
    """On the CPU, in float32 and in eval mode. A `skeleton` gets zeros for its weights."""

    def on_cpu(tensor: Tensor) -> Tensor:
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        if tensor.is_meta:
            return torch.zeros_like(tensor, dtype=dtype, device="cpu")
        return tensor.detach().to("cpu", dtype, copy=True)

    return _copied(module, on_cpu).cpu().eval()  # TorchScript copies its own tensors


def skeleton(module: nn.Module) -> nn.Module:
    """A copy without the values of its `state_dict`, which takes next to no memory."""
    saved = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    return _copied(module, lambda tensor: tensor.detach().to("meta" if id(tensor) in saved else "cpu"))


def _copied(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> nn.Module:
    def converted(tensor: Tensor) -> Tensor:
        return (
            nn.Parameter(convert(tensor), tensor.requires_grad) if isinstance(tensor, nn.Parameter) else convert(tensor)
        )

    return copy.deepcopy(module, {id(each): converted(each) for each in chain(module.parameters(), module.buffers())})
