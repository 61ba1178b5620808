"""A transformer's block with its linear layers in 8-bit integers, on an x86 CPU.

A few tokens of each photo are far louder than the rest, and which ones depends on the photo. So every token gets its
own step as it arrives, and nothing is calibrated.
"""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from torch import Tensor, nn

from landmark_retrieval.inference.precisions import cpu_has_bfloat16
from landmark_retrieval.models.backbones.attention_readout import PlainReadout
from landmark_retrieval.models.backbones.onednn import attention

_LEAST_GELU = -0.17


class Int8Linear(nn.Module):
    """`gains * (weight @ x + bias)` for each row of a float32 (…, in) tensor.

    Where no input is below `least`, all 256 levels lie above it. Otherwise they lie evenly around zero.
    """

    def __init__(self, layer: nn.Linear, gains: Tensor | float = 1.0, least: float | None = None) -> None:
        super().__init__()
        # Without VNNI, oneDNN adds the products of two neighbouring inputs in 16 bits, so their weights share 8.
        pairs = F.pad(layer.weight, (0, layer.in_features % 2))
        scales = torch.maximum(_peaks(pairs), _peaks(pairs[:, ::2] + pairs[:, 1::2])).squeeze(1) / 127
        integers = (layer.weight / scales[:, None]).round_()
        bias = torch.zeros_like(scales) if layer.bias is None else layer.bias
        self.bias = gains * (bias if least is None else bias + least * scales * integers.sum(dim=1))
        self.scales, self.least = gains * scales, least
        self.weight = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self.zero_points = torch.zeros(len(scales), dtype=torch.int64)

    def forward(self, x: Tensor) -> Tensor:
        """It overwrites `x`."""
        # The half in each offset makes the cast round to the nearest.
        if self.least is None:
            steps = _peaks(x).div_(127)
            zero, levels = 128, x.mul_(steps.reciprocal()).add_(128.5)
        else:
            steps = x.amax(dim=-1, keepdim=True).sub_(self.least).div_(255)
            zero, levels = 0, x.mul_(scale := steps.reciprocal()).add_(scale.mul_(-self.least).add_(0.5))
        integers = levels.to(torch.int16).to(torch.uint8)  # twice as fast as in one cast
        weights = self.weight, self.scales, self.zero_points
        y = torch.ops.onednn.qlinear_pointwise(integers, 1.0, zero, *weights, None, 1.0, 0, x.dtype, "none", [], "")
        return torch.addcmul(self.bias, y, steps, out=y)


class Int8Block(nn.Module):
    """timm's plain block, from (B, tokens, D) to the same in float32. Attention is in bfloat16 where that is fast."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm1, self.norm2, self.heads = block.norm1, block.norm2, block.attn.num_heads
        self.qkv, self.hidden = Int8Linear(block.attn.qkv), Int8Linear(block.mlp.fc1)
        self.attended = Int8Linear(block.attn.proj, getattr(block.ls1, "gamma", 1.0))
        self.output = Int8Linear(block.mlp.fc2, getattr(block.ls2, "gamma", 1.0), _LEAST_GELU)
        self.dtype = torch.bfloat16 if cpu_has_bfloat16() else torch.float32

    @staticmethod
    def fits(block: Any) -> bool:
        """Whether it has the stock layers and no others, nor hooks, which this form would pass over."""
        if not PlainReadout.fits(block) or type(block.mlp) is not Mlp:
            return False
        attn, mlp = block.attn, block.mlp
        return (
            all(type(layer) is nn.Linear for layer in (attn.qkv, attn.proj, mlp.fc1, mlp.fc2))
            and all(type(layer) is nn.Identity for layer in (attn.q_norm, attn.k_norm, attn.norm, mlp.norm))
            and all(type(layer).__name__ in ("LayerScale", "Identity") for layer in (block.ls1, block.ls2))
            and type(mlp.act) is nn.GELU
            and mlp.act.approximate == "none"
            and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in block.modules())
        )

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = attention(queries, keys, values, self.dtype).transpose(1, 2)
        x = self.attended(mixed.to(x.dtype, memory_format=torch.contiguous_format).flatten(2)).add_(x)
        return self.output(torch.ops.aten.gelu_(self.hidden(self.norm2(x)))).add_(x)


def _peaks(rows: Tensor) -> Tensor:
    """(…, 1): the largest magnitude in each row, and never zero."""
    return torch.maximum(rows.amax(dim=-1, keepdim=True), rows.amin(dim=-1, keepdim=True).neg_()).clamp_(min=1e-20)
