"""VGG in 8-bit integers."""

from functools import partial

import torch
from torch import Tensor, nn

from landmark_retrieval.models.backbones.backbone import Backbone
from landmark_retrieval.models.backbones.int8_layers import (
    Int8Convolution,
    channel_steps,
    in_bands,
    max_pool,
    quantised,
)


def activation_peaks(backbone: Backbone, pixels: Tensor) -> Tensor:
    """Each hidden channel's largest activation."""
    x, peaks = backbone.normalised(pixels), []
    for layer in _layers(backbone):
        x = layer(x)
        if isinstance(layer, nn.ReLU):
            peaks.append(x.amax(dim=(0, 2, 3)))
    return torch.cat(peaks)


class Int8VGG:
    """A quantised snapshot of a VGG, called like it."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, ranges: Tensor) -> None:
        layers: list = [layer for layer in _layers(backbone) if isinstance(layer, nn.Conv2d)]
        by_layer = ranges.split([layer.out_channels for layer in layers[:-1]])
        steps = [1 / (255 * backbone.std.flatten()), *(channel_steps(each, spread=64) for each in by_layer)]
        black = backbone.mean.flatten() * 255
        convolutions = iter(
            Int8Convolution(layer.weight, layer.bias, before, after, origin=black if layer is layers[0] else None)
            for layer, before, after in zip(layers, steps, [*steps[1:], None], strict=True)
        )
        self.stages = [
            [next(convolutions) for layer in stage.children() if isinstance(layer, nn.Conv2d)]
            for stage in backbone.stages
        ]

    def __call__(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        stages = self.stages[start:stop]
        if not stages:
            return x
        if start > 0:
            x = quantised(x, stages[0][0].input_steps)
        for stage in stages:
            if stage is self.stages[0]:  # later ones would lose more to the bands' overlap than they gain
                x = in_bands(partial(self._run, stage), x, stride=2, reach=len(stage), depth=len(stage[0].bias))
            else:
                x = self._run(stage, x)
        steps = stages[-1][-1].output_steps
        return x if steps is None else x * steps[:, None, None]

    def _run(self, stage: list[Int8Convolution], x: Tensor) -> Tensor:
        for convolution in stage:
            x = convolution(x)
        return x if stage is self.stages[-1] else max_pool(x, 2)


def _layers(backbone: Backbone) -> list[nn.Module]:
    return [layer for stage in backbone.stages for layer in stage.children()]
