"""What the formats share: telling which VGG or ResNet some weights are, and putting weights into a model."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from landmark_retrieval.config import ImageConfig, ModelConfig, ViewConfig
from landmark_retrieval.errors import some
from landmark_retrieval.models.model import Model

Weights = dict[str, Tensor]

OWN_SIZE = ImageConfig((4096,), "shrink")
"""For authors who do not resize. A 12-megapixel photo is within the limit, which is there to bound memory."""

_VGGS = {8: "vgg11", 10: "vgg13", 13: "vgg16", 16: "vgg19"}  # by their convolutions
_RESNETS = {20: "resnet18", 36: "resnet34", 53: "resnet50", 104: "resnet101", 155: "resnet152"}


class Unsupported(Exception):
    """Why a checkpoint cannot be converted: the end of a sentence."""


def weights_in(checkpoint: Mapping[str, Any]) -> Weights:
    """The tensors of a bare or wrapped state dict, without the names that DataParallel and `compile` add."""
    state = checkpoint.get("state_dict", checkpoint.get("model_state_dict", checkpoint))
    return {
        re.sub(r"\b(module|_orig_mod)\.", "", name): each for name, each in state.items() if isinstance(each, Tensor)
    }


def take(weights: Weights, prefix: str) -> Weights:
    """Remove the weights whose names start with `prefix`, and return them under the rest of their names."""
    return {name.removeprefix(prefix): weights.pop(name) for name in list(weights) if name.startswith(prefix)}


def require_all_taken(weights: Weights) -> None:
    if weights:
        raise Unsupported(f"it has layers that its format's own network lacks ({some(weights, 3)})")


def fill(module: nn.Module, weights: Weights, part: str) -> None:
    """Load all of `weights`, and leave none of the module's own."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise Unsupported(
            f"its {part} is a variant: {str(error).splitlines()[1].strip()[:200].rstrip('. ')}"
        ) from error


def assemble(layers: Weights, image: ImageConfig, filter: Any = "bilinear", **architecture: Any) -> Model:
    """A model whose backbone has the weights of torchvision's `layers`, numbered as in one `nn.Sequential`.

    None of these projects reads EXIF or colour profiles, or decodes a JPEG at less than its full size.
    """
    name = _backbone_name(layers)
    model = Model(ModelConfig(name, **architecture), image).eval()
    model.views = ViewConfig(filter, reduced_decoding=False, as_stored=True)
    fill(nn.Sequential(*(layer for stage in model.backbone.stages for layer in stage.children())), layers, name)
    return model


def _backbone_name(layers: Weights) -> str:
    kernels = [each for each in layers.values() if each.ndim == 4]
    name = (_RESNETS if "4.0.conv1.weight" in layers else _VGGS if "0.bias" in layers else {}).get(len(kernels))
    if name:
        return name
    marks = {"EfficientNet": "block.", "DenseNet": "denselayer", "SqueezeNet": "squeeze."}
    family = next((family for family, mark in marks.items() if any(mark in key for key in layers)), "another network")
    family = "AlexNet" if kernels and kernels[0].shape[-1] == 11 else family
    raise Unsupported(f"its backbone is {family}, and only torchvision's VGGs and ResNets are converted")
