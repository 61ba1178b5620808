"""VGG, the paper's backbone, and its fast forms: int8 on x86 CPUs, and fused activations on GPUs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from landmark_kernels.dispatch import fuses_activations
from torch import Tensor, nn

from landmark_retrieval.config import Precision
from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.backbone import Backbone, Stages
from landmark_retrieval.models.backbones.vgg_int8 import Int8VGG, activation_ranges


class VGG(Backbone):
    """A stage ends with its pool; the last one ends with its last convolution, before the ReLU.

    Attributes:
        ranges: Each hidden channel's largest activation, for int8.
    """

    ranges: Tensor
    needs_whole_strides = False

    def __init__(self, network: Any) -> None:
        stages: list[nn.Sequential] = [nn.Sequential()]
        for layer in network.features[:-2]:
            stages[-1].append(layer)
            if isinstance(layer, nn.MaxPool2d):
                stages.append(nn.Sequential())
        colours = network.pretrained_cfg
        super().__init__(stages, network.num_features, 16, colours["mean"], colours["std"])
        hidden = [layer.out_channels for layer in self.modules() if isinstance(layer, nn.Conv2d)][:-1]
        self.register_buffer("ranges", torch.zeros(sum(hidden)))
        self._layers = self._describe_layers()
        self._calibrated_for: list[float] = []

    @property
    def has_int8(self) -> bool:  # type: ignore[override]
        """The fast forms stand in for the stock layers, so they would pass over a user's own layers and hooks."""
        return self._describe_layers() == self._layers

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        if precision == "int8":
            return Int8VGG(self, self._current_ranges())
        try:
            fuse = precision != "float32" and fuses_activations(self.mean.device, getattr(torch, precision), backend)
        except ValueError as error:
            raise UserError(f"--backend {backend}: {error}.") from error
        if fuse and self.has_int8:
            self.stages = nn.ModuleList(_FusedStage(*stage.children()) for stage in self.stages)
        return super().fast_form(precision, backend)

    def calibrate(self, photos: Iterable[np.ndarray]) -> None:
        self.ranges = activation_ranges(self, photos)
        self.keep_calibration()

    def keep_calibration(self) -> None:
        self._calibrated_for = self._weight_sums() if self.ranges.any() else []

    def current_state(self) -> dict[str, Tensor]:
        return self.state_dict() | ({"ranges": self._current_ranges()} if self.has_int8 else {})

    def _current_ranges(self) -> Tensor:
        """`ranges`, unless the weights have changed since. The user's photos are gone, so generated ones stand in."""
        if self._calibrated_for == self._weight_sums():
            return self.ranges
        return activation_ranges(self, sample_facades(2, size=224))

    def _weight_sums(self) -> list[float]:
        """Sums of the weights' bits: the same on every device, and different after almost any change."""
        tensors = (each.detach().float().view(torch.int32) for each in (self.mean, self.std, *self.parameters()))
        return torch.stack([each.sum(dtype=torch.int32) for each in tensors]).tolist()

    def _describe_layers(self) -> list[tuple]:
        return [
            (type(layer), layer.extra_repr(), bool(layer._forward_hooks or layer._forward_pre_hooks))
            for layer in self.stages.modules()
        ]


class _FusedStage(nn.Sequential):
    """A stage in which each convolution's bias, ReLU and pool are one Triton kernel."""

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
