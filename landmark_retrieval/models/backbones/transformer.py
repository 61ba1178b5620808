"""Vision transformers that keep one grid of patches: ViT, DINOv2 and DINOv3, DeiT, EVA, BEiT."""

from functools import cached_property, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor, nn

from landmark_retrieval.config import Precision
from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.inference.precisions import cpu_has_bfloat16, is_x86
from landmark_retrieval.models.backbones.attention_readout import ObservedAttention, PlainReadout
from landmark_retrieval.models.backbones.backbone import Backbone, Features, Stages
from landmark_retrieval.models.backbones.onednn import on_onednn
from landmark_retrieval.models.backbones.timm_networks import ForwardFeatures
from landmark_retrieval.models.backbones.transformer_int8 import Int8Block, Int8Linear

_CLOSE = 0.985  # the mean cosine of all tokens. DINOv2 has 0.990 to 0.996, and its descriptors are closer still


class Transformer(Backbone):
    """Between its stages travel (B, tokens, D). They are the patch embedding and then each block, if the blocks
    take nothing but tokens. Where they also take position tables, as in EVA and BEiT, the network is one stage.

    With `attention`, the map is the last block's attention values, which tell instances apart better than its output.
    """

    enlarges_boxes = True  # it does better with more patches
    batch_size = 128  # its activations take a tenth of VGG's memory

    def __init__(self, network: Any, attention: bool, layout: int) -> None:
        stages: list[nn.Module] = [ForwardFeatures(network)]
        last, norm = network.blocks[-1], network.norm
        if is_staged := isinstance(network, VisionTransformer):
            stages += [*network.blocks[:-1], nn.Sequential(last, norm)]
            network.blocks, network.norm = nn.Sequential(), nn.Identity()
        has_token = getattr(network, "cls_token", None) is not None
        if has_attention := attention and has_token:
            is_plain = is_staged and PlainReadout.fits(last)
            stages[-1] = PlainReadout(last, norm, layout) if is_plain else ObservedAttention(stages[-1])
        colours = network.pretrained_cfg
        super().__init__(stages, network.embed_dim, network.patch_embed.patch_size[0], colours["mean"], colours["std"])
        self.prefix, self.has_token, self.has_attention = network.num_prefix_tokens, has_token, has_attention

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        tokens, attention = (output[..., :-1], output[:, self.prefix :, -1]) if self.has_attention else (output, None)
        grid = tokens[:, self.prefix :].unflatten(1, (size[0] // self.stride, size[1] // self.stride))
        return Features(grid.permute(0, 3, 1, 2), tokens[:, 0] if self.has_token else None, attention)

    @property
    def has_int8(self) -> bool:  # type: ignore[override]
        blocks = list(self.stages)[1:-1]
        return bool(blocks) and all(map(Int8Block.fits, blocks))

    @torch.no_grad()
    def int8_is_close(self) -> bool:
        """By a trial on one small generated scene."""
        embedded = self(torch.from_numpy(sample_facades(1, size=6 * self.stride)[0])[None].permute(0, 3, 1, 2), stop=1)
        rounded = self(nn.Sequential(*self._int8_blocks)(embedded), start=len(self.stages) - 1)
        return bool(F.cosine_similarity(rounded, self(embedded, start=1), dim=2).mean() > _CLOSE)

    @cached_property
    def _int8_blocks(self) -> list[nn.Module]:
        return [Int8Block(block) for block in list(self.stages)[1:-1]]

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        if (
            type(network := getattr(self.stages[0], "network", None)) is VisionTransformer
            and network.pos_embed is not None
        ):
            _keep_position_tables(network)
        if precision == "int8":
            first, *_, last = self.stages
            if isinstance(last, PlainReadout) and Int8Block.fits(last.block):
                last.block.attn.qkv = Int8Linear(last.block.attn.qkv)  # its only layer that sees all tokens
            self.stages = nn.ModuleList([_InFloat32(first), *self._int8_blocks, _InFloat32(last)])
            return self
        stages = super().fast_form(precision, backend)
        is_native = precision == "float32" or (precision == "bfloat16" and cpu_has_bfloat16())
        return on_onednn(stages) if is_native and is_x86(self.mean.device) else stages


class _InFloat32(nn.Module):
    """A stage that stays in floats among int8 ones."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, x: Tensor) -> Tensor:
        return on_onednn(self.stage)(x)


def _keep_position_tables(network: Any) -> None:
    """timm resizes the position table for every batch, though it depends only on the grid."""
    embed = network._pos_embed

    @lru_cache(maxsize=32)
    def table(grid: torch.Size) -> Tensor:
        return embed(network.pos_embed.new_zeros(1, *grid))

    def with_positions(patches: Tensor) -> Tensor:
        return table(patches.shape[1:]) + F.pad(patches.flatten(1, 2), (0, 0, network.num_prefix_tokens, 0))

    network._pos_embed = with_positions
