"""A transformer's matrix products on an x86 CPU, through the oneDNN kernels inside torch.

With AVX-512 on an AMD EPYC, torch's own attention and float32 products take twice as long or more.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from landmark_retrieval.inference.precisions import cpu_has_avx512

# Up to so many tokens, the scores of all heads fit the cache. Past the second, one head's are far larger than it.
_FEW_TOKENS, _MANY_TOKENS = 400, 2048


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
            return attention(*args)
        return func(*args, **kwargs)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.to(weight.dtype)
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")


def _is_plain(*tensors: Tensor, **options: Any) -> bool:
    has_options = any(isinstance(value, Tensor) or value for value in options.values())
    return len(tensors) == 3 and not has_options


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Plain attention over (B, heads, tokens, D), in the way that is fastest for this CPU and so many tokens."""
    are_few = queries.shape[2] <= _FEW_TOKENS
    if not cpu_has_avx512() or queries.shape[2] > _MANY_TOKENS or (are_few and values.dtype == torch.float32):
        return F.scaled_dot_product_attention(queries, keys, values)
    # A shift of all keys leaves the softmax as it is, and smaller scores lose less to rounding.
    operands = queries * keys.shape[3] ** -0.5, keys - keys.mean(dim=2, keepdim=True), values
    q, k, v = (each.to(values.dtype).flatten(0, 1) for each in operands)
    if are_few:
        return ((q @ k.mT).softmax(dim=2) @ v).unflatten(0, queries.shape[:2])
    heads = zip(q.contiguous(), k.contiguous(), v.mT.contiguous(), strict=True)
    return torch.stack([_linear(_linear(q, k).softmax(dim=1), v) for q, k, v in heads]).unflatten(0, queries.shape[:2])
