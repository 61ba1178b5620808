"""Vision transformers that keep one grid of patches: ViT, DINOv2 and DINOv3, DeiT, EVA, BEiT."""

from typing import Any

from timm.models import VisionTransformer
from torch import Tensor, nn

from landmark_retrieval.config import Precision
from landmark_retrieval.inference.precisions import cpu_has_bfloat16, is_x86
from landmark_retrieval.models.backbones.attention_readout import ObservedAttention, PlainReadout
from landmark_retrieval.models.backbones.backbone import Backbone, Features, Stages
from landmark_retrieval.models.backbones.onednn import on_onednn
from landmark_retrieval.models.backbones.timm_networks import ForwardFeatures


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

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        stages = super().fast_form(precision, backend)
        is_native = precision == "float32" or (precision == "bfloat16" and cpu_has_bfloat16())
        return on_onednn(stages) if is_native and is_x86(self.mean.device) else stages
