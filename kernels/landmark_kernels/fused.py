"""The kernels in order. Features are `channels_last`; every other tensor is contiguous."""

from torch import Tensor

from landmark_kernels.aggregate import aggregate, parameter_gradients
from landmark_kernels.assign import assign, assign_backward
from landmark_kernels.normalise import normalise_, normalise_backward
from landmark_kernels.plan import plan_for
from landmark_kernels.unpool import feature_gradients


def forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    pools: list[int],
    importance: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Three launches. Returns the descriptors, followed by the rest of what `backward` needs."""
    plan = plan_for(features, bias.shape[0], pools)
    weights, partial_masses, lengths = assign(plan, features, weight, bias, importance)
    descriptors, masses, squares = aggregate(plan, features, weights, partial_masses, centroids)
    norms = normalise_(plan, descriptors, squares)
    return descriptors, weights, lengths, masses, norms


def backward(
    gradient: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    centroids: Tensor,
    saved: list[Tensor],
    pools: list[int],
    to_features: bool,
) -> list[Tensor]:
    """Four launches for the gradients to W, b and C; two more if that to the features is to follow them."""
    plan = plan_for(features, bias.shape[0], pools)
    descriptors, weights, lengths, masses, norms = saved
    d_residuals, d_masses = normalise_backward(plan, gradient, descriptors, norms, masses, centroids)
    d_logits, d_biases, radial = assign_backward(plan, features, bias, weights, lengths, d_residuals, d_masses)
    gradients = [*parameter_gradients(plan, features, centroids, masses, d_residuals, d_logits, d_biases)]
    if to_features:
        gradients.append(feature_gradients(plan, features, weight, weights, lengths, d_residuals, d_logits, radial))
    return gradients
