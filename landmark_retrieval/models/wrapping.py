"""From the user's own `nn.Module` to a model. docs/your-own-network.md shows its uses."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.config.checks import require
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.backbones.foreign import FOREIGN, ForeignBackbone, built_from, probe_pixels
from landmark_retrieval.models.backbones.module_copies import own_copy
from landmark_retrieval.models.known_networks import attributes_hash, bare, remember
from landmark_retrieval.models.model import Model

_FREE_PROBE_SIZE = 256  # for a network that takes photos of any shape, and so of any size


@own_modes()
def wrap(
    network: nn.Module,
    size: int = 224,
    *,
    resize: Literal["square", "aspect", "shrink", "landscape"] = "square",
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    multiple: int = 1,
) -> Model:
    """A model made from a copy of `network`, which maps (B, 3, H, W) RGB to (B, D) vectors of any length.

    Args:
        size: The photos' size in pixels.
        resize: square stretches a photo to size × size, and landscape to 4:3. aspect scales its longer side to the
            size, and shrink does so only if it is larger.
        mean: Subtracted from RGB values that run from 0 to 1.
        std: What they are then divided by.
        multiple: Sides are rounded to multiples of this, such as a transformer's patch size.
    """
    require(isinstance(network, nn.Module), f"wrap takes an nn.Module, not {network!r:.60}.")
    require(not isinstance(network, Model), "This is a model already. Use it as it is, without wrap.")
    require(type(size) is int, f"size must be one whole number of pixels, not {size!r}.")
    require(type(multiple) is int and 1 <= multiple <= size, f"multiple must be from 1 to size, not {multiple!r}.")
    image, shift, scale = ImageConfig((size,), resize), _channels("mean", mean), _channels("std", std)
    require(scale.min() > 0, f"std must be above 0, not {std}.")
    network, probe_size = bare(network), _probe_size(image, multiple)
    dim = _checked_dim(network, (probe_pixels(probe_size, count=2) / 255 - shift) / scale)
    options = {"dim": dim, "stride": multiple, "probe_size": probe_size, "attributes": attributes_hash(network)}
    with built_from(network):
        model = Model(ModelConfig(FOREIGN, "token", backbone_options=options), image)
    backbone = model.backbone
    assert isinstance(backbone, ForeignBackbone)
    backbone.mean, backbone.std = shift, scale
    backbone.probe = backbone.take_probe()
    remember(backbone)
    model.history[FOREIGN] = f"{type(network).__module__}:{type(network).__name__}"
    return model.eval()


def _channels(name: str, values: Any) -> Tensor:
    try:
        channels = torch.tensor([float(value) for value in values])
    except (TypeError, ValueError):
        channels = torch.empty(0)
    require(len(channels) == 3 and channels.isfinite().all(), f"{name} must be three numbers, not {values!r}.")
    return channels.view(3, 1, 1)


def _probe_size(image: ImageConfig, multiple: int) -> list[int]:
    width = image.sizes[0] if image.resize in ("square", "landscape") else min(image.sizes[0], _FREE_PROBE_SIZE)
    height = width if image.resize == "square" else width * 3 / 4
    return [max(1, round(side / multiple)) * multiple for side in (height, width)]


@torch.no_grad()
def _checked_dim(network: nn.Module, pixels: Tensor) -> int:
    """The length of the network's vectors, once two photos have shown that it can be used."""
    name = type(network).__name__
    try:
        network = own_copy(network)
        require(all(isinstance(each, Tensor) for each in network.state_dict().values()), "its state is not all tensors")
        pair, alone = network(pixels.clone()), network(pixels[:1].clone())
    except Exception as error:  # it is the user's code
        raise UserError(
            f"A copy of {name} fails on a {tuple(pixels.shape)} batch ({type(error).__name__}: "
            f"{shorten(str(error), 300)}). If it needs another size or multiple, give that to landmark_retrieval.wrap."
        ) from error
    if not isinstance(pair, Tensor) or not pair.is_floating_point():
        kind = pair.dtype if isinstance(pair, Tensor) else type(pair).__name__
        raise UserError(f"{name} returns a {kind}. Have its forward return one (B, D) tensor of floats.")
    if pair.shape[:1] != (2,) or sum(side > 1 for side in pair.shape[1:]) != 1:
        raise UserError(f"{name} returns {tuple(pair.shape)} for 2 photos. Pool that to one vector a photo, (2, D).")
    require(pair.isfinite().all(), f"{name} returns values that are not finite. Check its weights, mean and std.")
    first, again = (F.normalize(each.float().flatten(), dim=0) for each in (pair[0], alone))
    if first.shape != again.shape or not (first - again).norm() < 1e-3:
        raise UserError(
            f"{name} gives one photo different vectors, even in eval mode. "
            "Its output must not depend on chance, or on the other photos of a batch."
        )
    return len(first)
