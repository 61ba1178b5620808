"""A transformer's matrix products on an x86 CPU, through the oneDNN kernels inside torch.

On an AMD EPYC, torch's own attention and float32 products take twice as long or more.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Below, calls cost more than they save. Above, a head's scores are far larger than the cache.
_TOKENS = range(128, 2049)


def on_onednn(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, with its linear layers and plain attention on oneDNN, and so without gradients."""

    def run(*args: Any) -> Tensor:
        with torch.no_grad(), _Redirected():
            return function(*args)

    return run


class _Redirected(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.linear:
            return _linear(*args, **kwargs)
        if func is F.scaled_dot_product_attention and _is_plain(*args, **kwargs):
            return _attention(*args)
        return func(*args, **kwargs)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.to(weight.dtype)
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")


def _is_plain(*tensors: Tensor, **options: Any) -> bool:
    has_options = any(isinstance(value, Tensor) or value for value in options.values())
    return len(tensors) == 3 and not has_options and tensors[0].shape[2] in _TOKENS


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """(B, heads, tokens, D), one head at a time, so that its scores stay in cache."""
    # A shift of all keys leaves the softmax as it is, and smaller scores lose less to rounding.
    keys = keys - keys.mean(dim=2, keepdim=True)
    operands = queries * keys.shape[3] ** -0.5, keys, values.mT
    heads = (each.to(values.dtype).flatten(0, 1).contiguous() for each in operands)
    mixed = [_linear(_linear(q, k).softmax(dim=1), v) for q, k, v in zip(*heads, strict=True)]
    return torch.stack(mixed).unflatten(0, queries.shape[:2])
