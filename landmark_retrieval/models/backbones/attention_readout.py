"""A transformer's last stage, made to give its last attention too.

Of the (B, tokens, D + 1) output, row 0 is the class token and the other rows are attention values. The last column is
the class token's attention, averaged over heads. It is float32 under autocast too: ties in the attention would make
the head's choice of patches arbitrary.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Attention, Block
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from landmark_retrieval.errors import UserError


class PlainReadout(nn.Module):
    """timm's plain block, finished for the class token alone, which saves most of its work."""

    def __init__(self, block: Any, norm: nn.Module, layout: int) -> None:
        super().__init__()
        self.block: Any = block
        self.norm = norm
        self.has_inner_norm = layout > 1  # BEiT-3 has one, and its stores of layout 1 were described without it

    @staticmethod
    def fits(block: Any) -> bool:
        return type(block) is Block and type(block.attn) is Attention and getattr(block.attn, "gate", None) is None

    def forward(self, x: Tensor) -> Tensor:
        block, layer = self.block, self.block.attn
        queries, keys, values = layer.qkv(block.norm1(x)).unflatten(2, (3, layer.num_heads, -1)).unbind(2)
        logits = (layer.q_norm(queries[:, :1]).float() * layer.k_norm(keys).float()).sum(dim=3) * layer.scale
        attention = logits.softmax(dim=1)
        mixed = (attention[..., None] * values).sum(dim=1, keepdim=True).flatten(2)
        token = x[:, :1] + block.ls1(layer.proj(layer.norm(mixed) if self.has_inner_norm else mixed))
        return _joined(self.norm(token + block.ls2(block.mlp(block.norm2(token)))), values, attention)


class ObservedAttention(nn.Module):
    """Any other `stage`, run as it is. The operands of its last attention are noted on the way."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, x: Tensor) -> Tensor:
        with _LastAttention() as last:
            tokens = self.stage(x)
        if last.operands is None or last.operands[2].transpose(1, 2).flatten(2).shape != tokens.shape:
            raise UserError("The head cannot read this backbone's attention. Use model.head netvlad or token.")
        queries, keys, values, bias, scale = last.operands
        logits = (queries[:, :, :1].float() * keys.float()).sum(dim=3) * (scale or keys.shape[3] ** -0.5)
        logits = logits if bias is None else logits + bias[..., 0, :]
        return _joined(tokens[:, :1], values.transpose(1, 2), logits.softmax(dim=2).mT)


class _LastAttention(TorchFunctionMode):
    operands: tuple[Any, ...] | None = None

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            self.operands = *args[:3], kwargs.get("attn_mask"), kwargs.get("scale")
        return func(*args, **kwargs)


def _joined(token: Tensor, values: Tensor, attention: Tensor) -> Tensor:
    """From a (B, 1, D) token, (B, tokens, heads, D / heads) values and (B, tokens, heads) attention."""
    rows = torch.cat([token.float(), values[:, 1:].flatten(2).float()], dim=1)
    return torch.cat([rows, attention.mean(dim=2, keepdim=True)], dim=2)
