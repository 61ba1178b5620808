"""The kernels as `torch.library` operators, for autograd and `torch.compile`. Triton loads on first use."""

from typing import Any

import torch
from torch import Tensor

from landmark_kernels.plan import chip, plan_for

# `Library` rather than `custom_op`: small batches are bound by the host, and this is the thinner layer.
_library = torch.library.Library("landmark_kernels", "DEF")
_library.define(
    "netvlad(Tensor features, Tensor weight, Tensor bias, Tensor centroids, int[] pools, Tensor? importance)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_library.define(
    "netvlad_backward(Tensor gradient, Tensor features, Tensor weight, Tensor bias, Tensor centroids,"
    " Tensor[] outputs, int[] pools, bool to_features) -> Tensor[]"
)


def netvlad(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    pools: list[int],
    importance: Tensor | None = None,
) -> Tensor:
    """The descriptors (B, K·D), for checked arguments and ascending pools."""
    return torch.ops.landmark_kernels.netvlad.default(features, weight, bias, centroids, pools, importance)[0]


def _for_kernels(features: Tensor, *others: Tensor) -> list[Tensor]:
    """`channels_last` features and contiguous float32 for the rest. The usual arguments are not copied."""
    if features.dtype == torch.bfloat16 and (features.is_cpu or chip(features.device).capability < 80):
        features = features.float()  # Neither older GPUs nor the interpreter multiply bfloat16.
    features = features.contiguous(memory_format=torch.channels_last)
    return [features, *(tensor.float().contiguous() for tensor in others)]


def _forward(
    features: Tensor, weight: Tensor, bias: Tensor, centroids: Tensor, pools: list[int], importance: Tensor | None
) -> tuple[Tensor, ...]:
    from landmark_kernels import fused

    features, weight, bias, centroids = _for_kernels(features, weight, bias, centroids)
    importance = None if importance is None else importance.float().contiguous()
    with torch.cuda.device_of(features):
        return fused.forward(features, weight, bias, centroids, pools, importance)


def _backward(
    gradient: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    outputs: list[Tensor],
    pools: list[int],
    to_features: bool,
) -> list[Tensor]:
    from landmark_kernels import fused

    features, gradient, weight, bias, centroids = _for_kernels(features, gradient, weight, bias, centroids)
    with torch.cuda.device_of(features):
        return fused.backward(gradient, features, weight, bias, centroids, outputs, pools, to_features)


def _forward_shapes(
    features: Tensor, weight: Tensor, bias: Tensor, centroids: Tensor, pools: list[int], importance: Tensor | None
) -> tuple[Tensor, ...]:
    features, bias = _for_kernels(features, bias)
    plan = plan_for(features, bias.shape[0], pools)
    return (
        bias.new_empty((plan.photos, plan.clusters * plan.dim)),
        bias.new_empty((plan.photos, plan.rows, plan.clusters), dtype=plan.operand),
        bias.new_empty((plan.photos, plan.rows)),
        bias.new_empty((plan.photos, plan.clusters)),
        bias.new_empty((plan.photos, plan.clusters + 1)),
    )


def _backward_shapes(
    gradient: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    outputs: list[Tensor],
    pools: list[int],
    to_features: bool,
) -> list[Tensor]:
    features, *parameters = _for_kernels(features, weight, bias, centroids)
    return [torch.empty_like(tensor) for tensor in parameters + [features] * to_features]


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.pools, _ = inputs
    ctx.save_for_backward(*tensors, *output)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, gradient: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("the triton backend has no second derivative (create_graph): use the torch backend")
    if gradient is None:
        return (None,) * 6
    features, weight, bias, centroids, *outputs = ctx.saved_tensors
    to_features = ctx.needs_input_grad[0]
    gradients = torch.ops.landmark_kernels.netvlad_backward.default(
        gradient, features, weight, bias, centroids, outputs, ctx.pools, to_features
    )
    return gradients[3] if to_features else None, *gradients[:3], None, None


_library.impl("netvlad", _forward, "CompositeExplicitAutograd")
_library.impl("netvlad_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("landmark_kernels::netvlad", _forward_shapes, lib=_library)
torch.library.register_fake("landmark_kernels::netvlad_backward", _backward_shapes, lib=_library)
torch.library.register_autograd("landmark_kernels::netvlad", _gradients, setup_context=_save_for_backward, lib=_library)
