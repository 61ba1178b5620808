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

# Up to so many tokens, the scores of a few heads fit the cache. Past the second, one head's are far larger than it.
_FEW_TOKENS, _MANY_TOKENS = 500, 2048
_HEADS_AT_ONCE = 4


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


def attention(queries: Tensor, keys: Tensor, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Plain attention over (B, heads, tokens, D), in the way that is fastest for this CPU and so many tokens.

    It computes in `dtype`, or else in that of the values.
    """
    dtype, are_few = dtype or values.dtype, queries.shape[2] <= _FEW_TOKENS
    if not cpu_has_avx512() or queries.shape[2] > _MANY_TOKENS or (are_few and dtype == torch.float32):
        return F.scaled_dot_product_attention(queries.to(dtype), keys.to(dtype), values.to(dtype))
    # A shift of all keys leaves the softmax as it is, and smaller scores lose less to rounding.
    operands = queries * keys.shape[3] ** -0.5, keys - keys.mean(dim=2, keepdim=True), values
    q, k, v = (each.to(dtype, memory_format=torch.contiguous_format).flatten(0, 1) for each in operands)
    if are_few:
        groups = zip(*(each.split(_HEADS_AT_ONCE) for each in (q, k, v)), strict=True)
        mixed = torch.cat([_softmax(q @ k.mT) @ v for q, k, v in groups])
    else:
        heads = zip(q.contiguous(), k.contiguous(), v.mT.contiguous(), strict=True)
        mixed = torch.stack([_linear(_softmax(_linear(q, k)), v) for q, k, v in heads])
    return mixed.unflatten(0, queries.shape[:2])


def _softmax(scores: Tensor) -> Tensor:
    return scores.to_mkldnn().softmax(dim=-1).to_dense()
