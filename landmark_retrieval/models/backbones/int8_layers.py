"""Layers in 8-bit integers on x86 CPUs, through the oneDNN kernels inside torch.

Activations are (B, C, H, W) uint8, channels last. Each channel has a *step*, the value that 1 stands for, which is
folded into the weights on both sides.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# Without VNNI, oneDNN adds pairs of uint8 × int8 products in 16 bits, which overflow silently from
# 2 × 255 × 65. One limit for every CPU also gives the same descriptors on every CPU.
WEIGHT_LIMIT = 63
_BAND_BYTES = 2**23


def channel_steps(ranges: Tensor, spread: int) -> Tensor:
    """The geometric mean of a channel's range and the layer's: quiet channels gain both precision and room.

    No channel is taken to be more than `spread` times quieter than the loudest.
    """
    largest = ranges.max().clamp(min=1e-12)
    return (ranges.clamp(min=largest / spread) * largest).sqrt() / 255


def quantised(x: Tensor, steps: Tensor) -> Tensor:
    return (x / steps[:, None, None]).round_().clamp_(0, 255).to(torch.uint8, memory_format=torch.channels_last)


def round_kernels(weight: Tensor) -> Tensor:
    """Round, then move one tap of a 3×3 kernel where that keeps the kernel's sum.

    Neighbouring activations are alike, so an error in the sum costs far more than errors that cancel.
    """
    rounded = weight.round()
    if weight.shape[2] == 1:
        return rounded
    errors = weight - rounded
    direction = errors.sum(dim=(2, 3), keepdim=True).round_().clamp_(-1, 1)
    errors *= direction
    worst = errors == errors.amax(dim=(2, 3), keepdim=True)
    return rounded.addcmul_(direction, worst).clamp_(-WEIGHT_LIMIT, WEIGHT_LIMIT)


class Int8Convolution:
    """A square convolution, padded with zeros by half its side, and its ReLU, from uint8 to uint8.

    Args:
        weight: (out, in, side, side), as in float32.
        bias: (out,).
        input_steps: (in,).
        output_steps: (out,). Without them the output is float32, and there is no ReLU.
        stride: Only for a side above 1.
        origin: The input that stands for zero, where the layer reads the photo's own bytes.
        means: Each input channel's usual value. The bias then makes up for the weights' rounding on that input.
        rounding: From weights within ±`WEIGHT_LIMIT` to whole ones.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        input_steps: Tensor,
        output_steps: Tensor | None,
        stride: int = 1,
        origin: Tensor | None = None,
        means: Tensor | None = None,
        rounding: Callable[[Tensor], Tensor] = round_kernels,
    ) -> None:
        self.input_steps, self.output_steps, self.origin = input_steps, output_steps, origin
        weight = weight * input_steps[:, None, None]
        scales = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-20) / WEIGHT_LIMIT
        integers = rounding(weight.div_(scales[:, None, None, None]))
        if origin is not None:
            bias = bias - scales * (integers.sum(dim=(2, 3)) @ origin)
        if means is not None:
            bias = bias + scales * (weight.sub_(integers).sum(dim=(2, 3)) @ (means / input_steps))
        divisor = 1 if output_steps is None else output_steps
        self.scales, self.bias = scales / divisor, bias / divisor
        self.zero_points = torch.zeros(len(scales), dtype=torch.int64)
        self.reach = weight.shape[2] // 2
        self.geometry = [stride] * 2, [self.reach if origin is None else 0] * 2, [1, 1], 1  # then dilation, groups
        integers = integers.to(torch.int8).contiguous()
        # As a convolution, a large 1×1 kernel is laid out anew for some sizes of map, which takes far longer than
        # applying it. As a matrix, it needs an int32 copy of the output under AVX2, too large where kernels are small.
        self.is_matrix = not self.reach and integers.numel() > 2**15
        if self.is_matrix:
            self.weight = torch.ops.onednn.qlinear_prepack(integers.flatten(1), None)
        else:
            self.weight = torch.ops.onednn.qconv_prepack(integers, self.scales, 1.0, 0, *self.geometry)

    def __call__(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """`shortcut` is added before the ReLU. It is of the output's kind, and is overwritten by it."""
        if self.origin is not None:
            x = _pad(x, self.origin, self.reach)
        dtype, activation = (torch.float32, "none") if self.output_steps is None else (None, "relu")
        weights, output = (1.0, 0, self.weight, self.scales, self.zero_points), (1.0, 0, dtype)
        unary, binary = (activation, (), ""), (1.0, 0, "sum", 1.0)
        onednn = torch.ops.onednn
        if not self.is_matrix and shortcut is None:
            return onednn.qconv_pointwise(x, *weights, self.bias, *self.geometry, *output, *unary)
        if not self.is_matrix:
            return onednn.qconv2d_pointwise.binary(
                x, *weights, shortcut, self.bias, *self.geometry, *output, *binary, *unary
            )
        if shortcut is None:
            rows = onednn.qlinear_pointwise(_rows(x), *weights, self.bias, *output, *unary)
        else:
            rows = onednn.qlinear_pointwise.binary(
                _rows(x), *weights, _rows(shortcut), self.bias, *output, *binary, *unary
            )
        return rows.view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)


def max_pool(x: Tensor, side: int) -> Tensor:
    """With stride 2, and a padding of 1 if `side` is 3. torch's own pooling is several times slower on uint8."""
    for dim in 2, 3:
        x = x.transpose(0, dim)
        even, odd = x[0::2], x[1::2]
        if side == 2:
            x = torch.maximum(even[: len(odd)], odd)
        else:
            x = even.clone()
            x[: len(odd)].clamp_(min=odd)
            x[1:].clamp_(min=odd[: len(x) - 1])
        x = x.transpose(0, dim)
    return x


def in_bands(layers: Callable[[Tensor], Tensor], x: Tensor, stride: int, reach: int, depth: int) -> Tensor:
    """`layers(x)` to the bit, computed a band of rows at a time.

    A large photo's early maps take tens of megabytes each, and the system is slow to hand out that much memory anew.

    Args:
        layers: Each row of its output must depend on nearby rows alone.
        x: Its input.
        stride: Rows of `x` to a row of the output.
        reach: How many more rows of `x`, on either side, a row of the output depends on.
        depth: The bytes of the largest map in `layers`, for each position of `x`.
    """
    margin, height = -(-reach // stride), -(-x.shape[2] // stride)
    count = min(-(-x[:, 0].numel() * depth // _BAND_BYTES), height // (8 * margin))
    if count < 2:
        return layers(x)
    bands, rows = [], -(-height // count)
    for top in range(0, height, rows):
        first = max(0, top - margin)
        bands.append(layers(x[:, :, first * stride : (top + rows + margin) * stride])[:, :, top - first :][:, :, :rows])
    return torch.cat([band.permute(0, 2, 3, 1) for band in bands], dim=1).permute(0, 3, 1, 2)


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def _pad(pixels: Tensor, colour: Tensor, width: int) -> Tensor:
    """A border of `colour`, which is zero once normalised."""
    padded = F.pad(pixels, (width,) * 4).contiguous(memory_format=torch.channels_last)
    border = [*range(width), *range(-width, 0)]
    padded[:, :, border] = padded[:, :, :, border] = colour.round().to(torch.uint8)[:, None, None]
    return padded
