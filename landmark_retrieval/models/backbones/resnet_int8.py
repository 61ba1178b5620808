"""A plain ResNet in 8-bit integers, with its batch norms folded into the convolutions.

A *tap* is the output of a ReLU: the stem's, then those of each block in turn. The blocks of a stage add to one map
in place, so their outputs share their steps.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from landmark_retrieval.models.backbones.backbone import Backbone
from landmark_retrieval.models.backbones.int8_layers import (
    WEIGHT_LIMIT,
    Int8Convolution,
    channel_steps,
    in_bands,
    max_pool,
    quantised,
)

# Deep channels are sparse, so other photos pass the peaks of a few. The stem's peaks are bounded by the pixels'.
_HEADROOM, _STEM_HEADROOM = 1.5, 1.0
_SPREAD = 6


def tap_channels(backbone: Backbone) -> list[int]:
    stem, *stages = _stages(backbone)
    inner = [layer.out_channels for stage in stages for block in stage[-1] for layer, _ in _branch(block)]
    return [stem[0].out_channels, *inner]


def taps(backbone: Backbone, pixels: Tensor) -> Iterator[Tensor]:
    """Each tap in float32. The stem's is taken after its pool."""
    stages = _stages(backbone)
    yield (x := stages[1][0](backbone(pixels, 0, 1)))
    for block in (block for stage in stages[1:] for block in stage[-1]):
        *inner, (last, last_norm) = _branch(block)
        hidden = x
        for layer, norm in inner:
            yield (hidden := norm(layer(hidden)).relu_())
        yield (x := last_norm(last(hidden)).add_(x if block.downsample is None else block.downsample(x)).relu_())


class _Tap(NamedTuple):
    steps: Tensor
    means: Tensor


class Int8ResNet:
    """A quantised snapshot of a ResNet, called like it. `peaks` and `means` are those of every tap's channels."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, peaks: Tensor, means: Tensor) -> None:
        self.backbone, (stem, *stages), channels = backbone, _stages(backbone), tap_channels(backbone)
        measured = zip(peaks.split(channels), means.split(channels), strict=True)
        stem_peaks, stem_means = next(measured)
        tap = _Tap(channel_steps(stem_peaks, _SPREAD) * _STEM_HEADROOM, stem_means)
        self.stages: list[list[_Block]] = []
        for blocks in (stage[-1] for stage in stages):
            by_block = [[next(measured) for _ in _branch(block)] for block in blocks]
            highest = torch.stack([own[-1][0] for own in by_block]).amax(dim=0)
            steps = channel_steps(highest, _SPREAD) * _HEADROOM
            if blocks[0].downsample is None:  # the stem's map is the one that this stage adds to
                steps = channel_steps(highest.maximum(stem_peaks), _SPREAD) * _STEM_HEADROOM
                tap = tap._replace(steps=steps)
            self.stages.append([])
            for block, (*inner, (_, output_means)) in zip(blocks, by_block, strict=True):
                hidden = [_Tap(channel_steps(own, _SPREAD) * _HEADROOM, usual) for own, usual in inner]
                self.stages[-1].append(_Block(block, [tap, *hidden], None if block is stages[-1][-1][-1] else steps))
                tap = _Tap(steps, output_means)
        self.stem = Int8Convolution(
            *_folded(stem[0], stem[1]),
            1 / (255 * backbone.std.flatten().cpu()),
            self.stages[0][0].input_steps,
            stride=2,
            origin=backbone.mean.flatten().cpu() * 255,
            rounding=_round_stem,
        )

    def __call__(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        wanted = range(1 + len(self.stages))[start:stop]
        blocks = [block for index in wanted if index for block in self.stages[index - 1]]
        if not blocks:  # the stem's steps may depend on the next stage, which is then being trained
            return self.backbone(x, start, stop)
        if wanted[0] == 0:
            x = in_bands(lambda band: max_pool(self.stem(band), 3), x, stride=4, reach=5, depth=16)
        else:
            x = quantised(x, blocks[0].input_steps)
            x = max_pool(x, 3) if wanted[0] == 1 else x
        for block in blocks:
            x = block(x)
        steps = blocks[-1].last.output_steps
        return x.relu_() if steps is None else x * steps[:, None, None]


class _Block:
    """A residual block, from its convolutions' `inputs`. Without `output_steps` it gives float32, before its ReLU.

    A projection shortcut is signed, and far wider than the sum that it joins, so it is never rounded: the last
    convolution takes the block's input as further channels, and computes the whole sum.
    """

    def __init__(self, block: Any, inputs: list[_Tap], output_steps: Tensor | None) -> None:
        *inner, last = _branch(block)
        self.input_steps = inputs[0].steps
        self.inner = [
            Int8Convolution(*_folded(layer, norm), before.steps, after.steps, layer.stride[0], means=before.means)
            for (layer, norm), before, after in zip(inner, inputs, inputs[1:], strict=False)
        ]
        (weight, bias), (steps, means) = _folded(*last), inputs[-1]
        self.projection_stride = block.downsample and block.downsample[0].stride[0]
        if self.projection_stride:
            projection, shift = _folded(*block.downsample)
            weight, bias = torch.cat([weight, F.pad(projection, (weight.shape[2] // 2,) * 4)], dim=1), bias + shift
            steps, means = map(torch.cat, zip(inputs[-1], inputs[0], strict=True))
        self.last = Int8Convolution(weight, bias, steps, output_steps, means=means)

    def __call__(self, x: Tensor) -> Tensor:
        """`x` may be overwritten."""
        hidden = x
        for convolution in self.inner:
            hidden = convolution(hidden)
        if stride := self.projection_stride:
            both = [each.permute(0, 2, 3, 1) for each in (hidden, x[:, :, ::stride, ::stride])]
            return self.last(torch.cat(both, dim=3).permute(0, 3, 1, 2))
        if self.last.output_steps is None:
            return self.last(hidden).addcmul_(x, self.input_steps[:, None, None])
        return self.last(hidden, x)


def _stages(backbone: Backbone) -> list[Any]:
    """The stem as convolution, norm and ReLU; its pool and the first blocks; then three more runs of blocks."""
    return list(backbone.stages)


def _branch(block: Any) -> list[tuple[Any, Any]]:
    """A block's convolutions, each with its batch norm."""
    return [(getattr(block, f"conv{n}"), getattr(block, f"bn{n}")) for n in (1, 2, 3) if hasattr(block, f"conv{n}")]


def _folded(layer: Any, norm: Any) -> tuple[Tensor, Tensor]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(layer.weight, None, *statistics, norm.weight, norm.bias)
    return weight.cpu(), bias.cpu()


def _round_stem(weight: Tensor) -> Tensor:
    """Round one weight at a time, and let the remaining ones make up for its error (GPTQ: Frantar et al., 2022).

    That needs the inputs' covariance, and that of pixels is much the same in all photos.
    """
    places = torch.arange(weight.shape[2], dtype=torch.float64)
    along_a_side, of_colours = 0.9 ** (places[:, None] - places).abs(), 0.9 + 0.1 * torch.eye(3).double()
    covariance = torch.kron(of_colours, torch.kron(along_a_side, along_a_side))
    shares, rows = torch.linalg.cholesky(covariance.inverse(), upper=True), weight.flatten(1).double()
    for index, share in enumerate(shares / shares.diagonal()[:, None]):
        error = rows[:, index] - rows[:, index].round().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT)
        rows -= error[:, None] * share
    return rows.round().float().view(weight.shape)
