"""VGG in 8-bit integers on x86 CPUs, through the oneDNN kernels inside torch.

Activations are uint8 with a step for each channel, which is folded into the weights on both sides.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, product

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from landmark_retrieval.models.backbones.backbone import Backbone

# Without VNNI, oneDNN adds pairs of uint8 × int8 products in 16 bits, which overflow silently from
# 2 × 255 × 65. One limit for every CPU also gives the same descriptors on every CPU.
_WEIGHT_LIMIT = 63


@torch.no_grad()
def activation_ranges(backbone: Backbone, photos: Iterable[np.ndarray]) -> Tensor:
    """Each hidden channel's largest activation over `photos`, each (H, W, 3) uint8.

    Patterns of full contrast are always added, so that dim or dull photos cannot leave the ranges too narrow.
    """
    by_photo = []
    for photo in chain(photos, _patterns()):
        pixels = torch.from_numpy(photo)[None].permute(0, 3, 1, 2)
        x, peaks = backbone.normalised(pixels.to(backbone.mean.device)), []
        for layer in _layers(backbone):
            x = layer(x)
            if isinstance(layer, nn.ReLU):
                peaks.append(x.amax(dim=(0, 2, 3)))
        by_photo.append(torch.cat(peaks))
    return torch.stack(by_photo).amax(dim=0).float()


class Int8VGG:
    """A quantised snapshot of a VGG, called like it."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, ranges: Tensor) -> None:
        convolutions = [layer for layer in _layers(backbone) if isinstance(layer, nn.Conv2d)]
        by_layer = ranges.split([layer.out_channels for layer in convolutions[:-1]])
        steps = [1 / (255 * backbone.std.flatten()), *map(_steps, by_layer)]
        black = backbone.mean.flatten() * 255
        quantised = iter(
            _Convolution(layer, before, after, black if layer is convolutions[0] else None)
            for layer, before, after in zip(convolutions, steps, [*steps[1:], None], strict=True)
        )
        self.stages = [
            [next(quantised) for layer in stage.children() if isinstance(layer, nn.Conv2d)] for stage in backbone.stages
        ]

    def __call__(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        stages = self.stages[start:stop]
        if not stages:
            return x
        if start > 0:
            x = (x / stages[0][0].input_steps[:, None, None]).round().clamp(0, 255).to(torch.uint8)
        for stage in stages:
            for convolution in stage:
                x = convolution(x)
            if stage is not self.stages[-1]:
                x = _max_pool(x)
        steps = stages[-1][-1].output_steps
        return x if steps is None else x * steps[:, None, None]


class _Convolution:
    """A 3×3 convolution and its ReLU from uint8 to uint8; without `output_steps`, to float32 with no ReLU.

    `origin` is the input that stands for zero: the first layer reads the photo's own bytes.
    """

    def __init__(
        self, layer: nn.Conv2d, input_steps: Tensor, output_steps: Tensor | None, origin: Tensor | None
    ) -> None:
        assert layer.bias is not None
        self.input_steps, self.output_steps, self.origin = input_steps, output_steps, origin
        weight = layer.weight * input_steps[:, None, None]
        scales = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-20) / _WEIGHT_LIMIT
        integers = _round_kernels(weight / scales[:, None, None, None])
        bias = layer.bias if origin is None else layer.bias - scales * (integers.sum(dim=(2, 3)) @ origin)
        divisor = 1 if output_steps is None else output_steps
        self.scales, self.bias = scales / divisor, bias / divisor
        self.zero_points = torch.zeros(len(scales), dtype=torch.int64)
        self.geometry = [1, 1], [int(origin is None)] * 2, [1, 1], 1  # stride, padding, dilation, groups
        self.weight = torch.ops.onednn.qconv_prepack(
            integers.to(torch.int8).contiguous(), self.scales, 1.0, 0, *self.geometry
        )

    def __call__(self, x: Tensor) -> Tensor:
        if self.origin is not None:
            x = _pad(x, self.origin)
        dtype, activation = (torch.float32, "none") if self.output_steps is None else (None, "relu")
        operands = x, 1.0, 0, self.weight, self.scales, self.zero_points, self.bias
        return torch.ops.onednn.qconv_pointwise(*operands, *self.geometry, 1.0, 0, dtype, activation, [], "")


def _layers(backbone: Backbone) -> list[nn.Module]:
    return [layer for stage in backbone.stages for layer in stage.children()]


def _patterns() -> Iterator[np.ndarray]:
    """Tilted mosaics of random tiles, from coarse to fine, in black and white and in pure colours."""
    rng = np.random.default_rng(0)
    for tiles, channels in product((6, 12, 24, 48), (1, 3)):
        mosaic = np.broadcast_to(rng.integers(0, 2, (tiles, tiles, channels), np.uint8) * 255, (tiles, tiles, 3))
        image = Image.fromarray(mosaic).resize((160, 160), Image.Resampling.NEAREST)
        yield np.array(image.rotate(rng.uniform(0, 90), Image.Resampling.BILINEAR).crop((24, 24, 136, 136)))


def _steps(ranges: Tensor) -> Tensor:
    """The geometric mean of a channel's range and the layer's: quiet channels gain both precision and room."""
    largest = ranges.max().clamp(min=1e-12)
    return (ranges.clamp(min=largest / 64) * largest).sqrt() / 255


def _round_kernels(weight: Tensor) -> Tensor:
    """Round, then move one tap of a 3×3 kernel where that keeps the kernel's sum.

    Neighbouring activations are alike, so an error in the sum costs far more than errors that cancel.
    """
    rounded = weight.round()
    errors = weight - rounded
    direction = errors.sum(dim=(2, 3), keepdim=True).round_().clamp_(-1, 1)
    errors *= direction
    worst = errors == errors.amax(dim=(2, 3), keepdim=True)
    return rounded.addcmul_(direction, worst).clamp_(-_WEIGHT_LIMIT, _WEIGHT_LIMIT)


def _pad(pixels: Tensor, colour: Tensor) -> Tensor:
    """A one-pixel border of `colour`, which is zero once normalised."""
    padded = F.pad(pixels, (1, 1, 1, 1)).contiguous(memory_format=torch.channels_last)
    padded[:, :, [0, -1]] = padded[:, :, :, [0, -1]] = colour.round().to(torch.uint8)[:, None, None]
    return padded


def _max_pool(x: Tensor) -> Tensor:
    """2×2, stride 2. torch's own pooling is several times slower on uint8."""
    rows = torch.maximum(x[:, :, 0:-1:2], x[:, :, 1::2])
    return torch.maximum(rows[:, :, :, 0:-1:2], rows[:, :, :, 1::2])
