"""timm networks as a list of stages, so that leading stages can be frozen, cached or quantised."""

from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

import timm
import torch
from timm.models import is_model_in_modules
from torch import Tensor, nn

from landmark_retrieval.config import ModelConfig
from landmark_retrieval.errors import UserError


class Features(NamedTuple):
    """A backbone's output: a (B, D, H, W) map and, from a transformer, the (B, D) class token and,
    where the head asks for it, that token's (B, H·W) attention to the map's positions."""

    map: Tensor
    token: Tensor | None = None
    attention: Tensor | None = None


class Backbone(nn.Module):
    """Pixels through `stages`. It stays in eval mode: a few triplets are too few for batch statistics."""

    mean: Tensor
    std: Tensor
    # Convolutions match best at the scale of the database. A transformer does better with more patches.
    enlarges_boxes = False

    def __init__(self, network: Any, stages: list[nn.Module], dim: int, stride: int) -> None:
        super().__init__()
        self.stages, self.dim, self.stride = nn.ModuleList(stages), dim, stride
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1))
        self.eval()

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)

    def forward(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Run stages `start` to `stop`. Stage 0 takes (B, 3, H, W) RGB, as uint8 or floats from 0 to 1."""
        for index in range(len(self.stages))[start:stop]:
            x = self.stages[index](self.normalised(x) if index == 0 else x)
        return x

    def normalised(self, pixels: Tensor) -> Tensor:
        unit = pixels / 255 if pixels.dtype == torch.uint8 else pixels
        return ((unit - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        """Interpret the last stage's output, for photos of `size` (H, W)."""
        return Features(output)


class VGG(Backbone):
    """A stage ends with its pool; the last one ends with its last convolution, before the ReLU."""

    ranges: Tensor

    def __init__(self, network: Any) -> None:
        stages: list[nn.Sequential] = [nn.Sequential()]
        for layer in network.features[:-2]:
            stages[-1].append(layer)
            if isinstance(layer, nn.MaxPool2d):
                stages.append(nn.Sequential())
        super().__init__(network, list(stages), dim=network.num_features, stride=16)
        # Each hidden channel's largest activation, for int8. Zero until fitted.
        hidden = [layer.out_channels for layer in self.modules() if isinstance(layer, nn.Conv2d)][:-1]
        self.register_buffer("ranges", torch.zeros(sum(hidden)))


class Transformer(Backbone):
    """The patch embedding, then one stage for each block; between them travel (B, tokens, D)."""

    enlarges_boxes = True

    def __init__(self, network: Any) -> None:
        *blocks, last = network.blocks
        stages = [_Embedding(network), *blocks, nn.Sequential(last, network.norm)]
        super().__init__(network, stages, dim=network.embed_dim, stride=network.patch_embed.patch_size[0])
        self.prefix, self.has_token = network.num_prefix_tokens, network.has_class_token

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        grid = output[:, self.prefix :].unflatten(1, (size[0] // self.stride, size[1] // self.stride))
        return Features(grid.permute(0, 3, 1, 2), output[:, 0] if self.has_token else None)


class AttendingTransformer(Transformer):
    """Its map is the last block's attention values, which tell instances apart better than that block's output."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.stages[-1] = _Readout(network.blocks[-1], network.norm)

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        return super().features(output[..., :-1], size)._replace(attention=output[:, self.prefix :, -1])


class _Readout(nn.Module):
    """The last block, finished for the class token alone.

    Of its (B, tokens, D + 1) output, row 0 is that token and the other rows are values. The last column is
    the class token's attention, averaged over heads.
    """

    def __init__(self, block: Any, norm: nn.Module) -> None:
        super().__init__()
        self.block: Any = block
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        block, layer = self.block, self.block.attn
        queries, keys, values = layer.qkv(block.norm1(x)).unflatten(2, (3, layer.num_heads, -1)).unbind(2)
        # In float32 under autocast too: ties in the attention would make the head's choice of patches arbitrary.
        logits = (layer.q_norm(queries[:, :1]).float() * layer.k_norm(keys).float()).sum(dim=3) * layer.scale
        attention = logits.softmax(dim=1)
        token = x[:, :1] + block.ls1(layer.proj((attention[..., None] * values).sum(dim=1, keepdim=True).flatten(2)))
        token = self.norm(token + block.ls2(block.mlp(block.norm2(token))))
        rows = torch.cat([token.float(), values[:, 1:].flatten(2).float()], dim=1)
        return torch.cat([rows, attention.mean(dim=2, keepdim=True)], dim=2)


class _Embedding(nn.Module):
    """What a timm transformer does before its first block."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.forward_features(x)


class _LastMap(nn.Module):
    """A timm feature extractor's one output."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[0]


class FeatureNetwork(Backbone):
    """Any other timm model: a stage for each stride where its layers run in sequence, otherwise one stage."""

    def __init__(self, network: Any) -> None:
        stages: list[nn.Module] = [_LastMap(network)]
        if type(network) is timm.models.FeatureListNet:
            ends = {level["module"].replace(".", "_") for level in network.feature_info.info}
            stages, layers = [], []
            for name, layer in network.items():
                layers.append(layer)
                if name in ends or name in network.return_layers:
                    stages.append(nn.Sequential(*layers))
                    layers = []
        info = network.feature_info
        super().__init__(network, stages, dim=info.channels()[0], stride=info.reduction()[0])
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        return Features(output.permute(0, 3, 1, 2) if self.channels_last else output)


def create_backbone(config: ModelConfig, weights: str = "random") -> Backbone:
    """`weights` is pretrained, random, or the path of a file with the timm model's weights."""
    name = config.backbone
    if not timm.is_model(name):
        raise UserError(f"model.backbone: timm has no model named {name!r}. See timm.list_models().")
    if weights not in ("pretrained", "random"):
        _create(name, weights)  # once the classifier is cut off, timm accepts any file and leaves the rest random
    family = timm.models.split_model_name_tag(name)[0]
    backbone: Backbone
    if is_model_in_modules(family, ["vgg"]) and not family.endswith("_bn"):
        # The classifier is dropped. Where no weights must fit it, shrinking it saves a second.
        backbone = VGG(_create(name, weights, **({"mlp_ratio": 1 / 4096} if weights == "random" else {})))
    elif is_model_in_modules(family, ["vision_transformer"]):
        network = _create(name, weights, num_classes=0, dynamic_img_size=True)
        can_attend = network.has_class_token and type(network.blocks[-1]) is timm.models.vision_transformer.Block
        backbone = (AttendingTransformer if config.head == "attended" and can_attend else Transformer)(network)
        network.blocks, network.norm = nn.Sequential(), nn.Identity()  # now stages of their own
    else:
        backbone = FeatureNetwork(_create(name, weights, features_only=True, out_indices=(-1,)))
    return backbone.to(memory_format=torch.channels_last)


def _create(name: str, weights: str, **options: Any) -> Any:
    if weights not in ("pretrained", "random"):
        if not Path(weights).is_file():
            raise UserError(f"init.weights must be pretrained, random or a file; {weights} is none of them.")
        options["pretrained_cfg_overlay"] = {"file": weights}
    try:
        return timm.create_model(name, pretrained=weights != "random", **options)
    except Exception as error:  # the hub client, safetensors and timm each raise their own
        if weights != "pretrained":
            cause = shorten(str(error), 160)
            what = f"timm cannot build {name}" if weights == "random" else f"{weights} is not the weights of {name}"
            raise UserError(f"{what} ({cause}).") from error
        raise UserError(
            f"Cannot get the pretrained weights of {name} ({error}). Without a network, copy model.safetensors "
            f"from https://huggingface.co/timm/{name} and pass --init.weights FILE."
        ) from error
