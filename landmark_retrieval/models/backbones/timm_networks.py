"""Any timm network that ends in a feature map: convolutional ones, Swin, MaxViT."""

import math
from functools import cached_property
from typing import Any

import torch
from timm.models import FeatureListNet
from torch import Tensor, nn

from landmark_retrieval.models.backbones.backbone import Backbone, Features

WRONG_SIZE = AssertionError, RuntimeError, ValueError
"""What timm's layers raise at a photo of a size that they cannot take."""


class ForwardFeatures(nn.Module):
    """A timm network up to its classifier."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.forward_features(x)


class FeatureNetwork(Backbone):
    """timm's `features_only` form: a stage for each stride where its layers run in sequence, otherwise one stage."""

    def __init__(self, network: Any) -> None:
        stages: list[nn.Module] = [_LastMap(network)]
        if type(network) is FeatureListNet:
            ends = {level["module"].replace(".", "_") for level in network.feature_info.info}
            stages, layers = [], []
            for name, layer in network.items():
                layers.append(layer)
                if name in ends or name in network.return_layers:
                    stages.append(nn.Sequential(*layers))
                    layers = []
        info, colours = network.feature_info, network.pretrained_cfg
        super().__init__(stages, info.channels()[0], info.reduction()[0], colours["mean"], colours["std"])
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"

    @cached_property
    def needs_whole_strides(self) -> bool:  # type: ignore[override]
        """Networks that join branches of different strides do. A side that halves unevenly shows it."""
        side = 3 * self.stride + self.stride // 3
        try:
            with torch.no_grad():
                self(self.mean.new_zeros(1, 3, side, side))
        except WRONG_SIZE:
            return True
        return False

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        return Features(output.permute(0, 3, 1, 2) if self.channels_last else output)


class WholeNetwork(Backbone):
    """A network with windows or position tables, as one stage that includes its last norm. `side` is one it takes."""

    def __init__(self, network: Any, side: int) -> None:
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"
        with torch.no_grad():
            example = self.features(network.eval().forward_features(torch.zeros(1, 3, side, side)), (side, side)).map
        stride, colours = 2 ** round(math.log2(side / example.shape[2])), network.pretrained_cfg
        super().__init__([ForwardFeatures(network)], example.shape[1], stride, colours["mean"], colours["std"])

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        if output.ndim == 3:  # a square grid of tokens, after any that have no position
            side = math.isqrt(output.shape[1])
            return Features(output[:, -side * side :].mT.unflatten(2, (side, side)))
        return Features(output.permute(0, 3, 1, 2) if self.channels_last else output)


class _LastMap(nn.Module):
    """A timm feature extractor's one output."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[0]
