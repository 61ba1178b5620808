"""VGG, the paper's backbone, and its fast forms: int8 on x86 CPUs, and fused activations on GPUs."""

from typing import Any

import torch
import torch.nn.functional as F
from landmark_kernels.dispatch import fuses_activations
from torch import Tensor, nn

from landmark_retrieval.config import Precision
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.backbone import Stages
from landmark_retrieval.models.backbones.calibration import CalibratedBackbone
from landmark_retrieval.models.backbones.vgg_int8 import Int8VGG, activation_peaks


class VGG(CalibratedBackbone):
    """A stage ends with its pool; the last one ends with its last convolution, before the ReLU.

    Its `ranges` are each hidden channel's largest activation.
    """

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
        self.expect_ranges(sum(hidden))

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        if precision == "int8":
            return Int8VGG(self, self.current_ranges())
        try:
            fuse = precision != "float32" and fuses_activations(self.mean.device, getattr(torch, precision), backend)
        except ValueError as error:
            raise UserError(f"--backend {backend}: {error}.") from error
        if fuse and self.has_int8:
            self.stages = nn.ModuleList(_FusedStage(*stage.children()) for stage in self.stages)
        return super().fast_form(precision, backend)

    def measure(self, photos: list[Tensor], patterns: list[Tensor]) -> Tensor:
        return torch.stack([activation_peaks(self, pixels) for pixels in photos + patterns]).amax(dim=0)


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
