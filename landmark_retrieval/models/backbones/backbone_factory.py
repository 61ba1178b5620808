"""From `model.backbone` to a backbone: a timm model by name, or the user's own by import path."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

import timm
import torch

from landmark_retrieval import parts
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.models.backbones.backbone import Backbone
from landmark_retrieval.models.backbones.foreign import FOREIGN, create_foreign
from landmark_retrieval.models.backbones.resnet import ResNet
from landmark_retrieval.models.backbones.timm_networks import FeatureNetwork, WholeNetwork
from landmark_retrieval.models.backbones.transformer import Transformer
from landmark_retrieval.models.backbones.vgg import VGG

LAYOUT = 2
"""How timm's networks are cut into stages, which decides the names of saved weights. In layout 1, every network but
VGG and those of timm's `vision_transformer` is a `FeatureNetwork`, so a ResNet has no int8 ranges."""

# With these, timm would read files or the network at the bidding of a saved model.
_LOADING_OPTIONS = "pretrained", "checkpoint_path", "cache_dir"


def create_backbone(config: ModelConfig, image: ImageConfig, weights: str, attention: bool, layout: int) -> Backbone:
    """`weights` is pretrained, random, or the path of a file with the timm model's weights."""
    if config.backbone == FOREIGN:
        return create_foreign(config)
    if parts.is_import_path(config.backbone):
        if weights not in ("pretrained", "random"):
            raise UserError(f"init.weights is for timm's backbones. Have {config.backbone} load {weights} itself.")
        kind = parts.find_subclass(Backbone, config.backbone)
        return parts.build(kind, "model.backbone_options", **config.backbone_options)
    if not timm.is_model(config.backbone):
        raise UserError(f"model.backbone: timm has no model named {config.backbone!r}. See timm.list_models().")
    if refused := [option for option in config.backbone_options if option.startswith(_LOADING_OPTIONS)]:
        raise UserError(f"model.backbone_options cannot hold {refused[0]}. Give the weights as init.weights.")
    if weights not in ("pretrained", "random"):
        _create(config, weights)  # once the classifier is cut off, timm accepts any file and leaves the rest random
    return _from_timm(config, image, weights, attention, layout).to(memory_format=torch.channels_last)


def _from_timm(config: ModelConfig, image: ImageConfig, weights: str, attention: bool, layout: int) -> Backbone:
    create, name = partial(_create, config, weights), timm.models.split_model_name_tag(config.backbone)[0]

    def is_in(*modules: str) -> bool:
        return timm.models.is_model_in_modules(name, list(modules))

    if is_in("vgg") and not name.endswith("_bn"):
        # The classifier is dropped. Where no weights must fit it, shrinking it saves a second.
        return VGG(create(**({"mlp_ratio": 1 / 4096} if weights == "random" else {})))
    if is_in("vision_transformer") or (layout > 1 and is_in("deit", "eva")):
        return Transformer(create(num_classes=0, dynamic_img_size=True), attention, layout)
    if layout > 1 and is_in("swin_transformer", "swin_transformer_v2"):
        return WholeNetwork(create(num_classes=0, strict_img_size=False), side=64)
    if layout > 1 and is_in("beit"):
        backbone = Transformer(create(num_classes=0, img_size=image.sizes[0]), attention, layout)
        backbone.only_size = image.sizes[0]
        return backbone
    if layout > 1 and (is_in("maxxvit") or timm.get_pretrained_cfg_value(name, "fixed_input_size")):
        return _at_one_size(create, config.backbone, image.sizes[0])
    network = create(features_only=True, out_indices=(-1,))
    if layout > 1 and is_in("resnet") and ResNet.fits(network):
        return ResNet(network, under_gem=config.head == "gem")
    return FeatureNetwork(network)


def _at_one_size(create: Callable[..., Any], name: str, size: int) -> Backbone:
    """Windows and position tables are made for one size of photo: a multiple of 32 suits the most networks."""
    side = max(1, round(size / 32)) * 32
    try:
        backbone = WholeNetwork(create(num_classes=0, img_size=side), side)
    except Exception as error:  # each family raises its own
        usual = (timm.models.get_pretrained_cfg_value(name, "input_size") or [side])[-1]
        remedy = f"Try image.sizes [{usual}]." if usual != side else "Choose another model.backbone."
        raise UserError(f"{name} gives no feature map at {side} px ({shorten(str(error), 300)}). {remedy}") from error
    backbone.only_size = side
    return backbone


def _create(config: ModelConfig, weights: str, **options: Any) -> Any:
    name = config.backbone
    if weights not in ("pretrained", "random"):
        if not Path(weights).is_file():
            raise UserError(f"init.weights must be pretrained, random or a file; {weights} is none of them.")
        options["pretrained_cfg_overlay"] = {"file": weights}
    try:
        return timm.create_model(name, pretrained=weights != "random", **config.backbone_options | options)
    except Exception as error:  # the hub client, safetensors and timm each raise their own
        cause = shorten(str(error), 160)
        if weights == "random" or isinstance(error, TypeError | AssertionError):
            raise UserError(f"timm cannot build {name} ({cause}).") from error
        if weights != "pretrained":
            raise UserError(f"{weights} is not the weights of {name} ({cause}).") from error
        raise UserError(
            f"Cannot get the pretrained weights of {name} ({error}). Without a network, copy model.safetensors "
            f"from https://huggingface.co/timm/{name} and pass --init.weights FILE."
        ) from error
