"""Whether a model would load as it was saved. Only its settings and its `state_dict` are stored."""

import json

import numpy as np
import torch
from torch import Tensor, nn

from landmark_retrieval.config import ImageConfig, Runtime
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.inference.devices import frozen_copy, set_backend
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.models.model import Model

_REMEDY = "Make the change in a subclass of Head or Backbone, with its state in parameters or buffers."


@own_modes()
def require_restorable(model: Model) -> None:
    """Build the model again from what would be stored, and compare the two's layers and output."""
    if "<locals>" in type(model.head).__qualname__:
        raise UserError("This model could not be loaded again. Define its head at the top level of a module.")
    try:
        twin = Model.from_description(json.loads(json.dumps(model.description())), model.state_dict())
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"This model could not be loaded again: {' '.join(str(error).split())} {_REMEDY}") from error
    ours, theirs = _layers(model), _layers(twin)
    if changed := [name or "the model's class" for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        raise UserError(f"This model would load with other layers than it has: {some(changed, 3)}. {_REMEDY}")
    output = _output(model)
    if output.shape != (2, model.dim):
        raise UserError(f"The head gives {tuple(output.shape)} for 2 photos, but its dim is {model.dim}.")
    if not torch.allclose(output, _output(twin), atol=1e-4, equal_nan=True):
        raise UserError(f"This model would give other descriptors once loaded. {_REMEDY}")


def _layers(model: nn.Module) -> dict[str, type]:
    return {name: type(layer) for name, layer in model.named_modules()}


@torch.no_grad()
def _output(model: Model) -> Tensor:
    """On two small photos of noise, in float32 on the CPU."""
    side = model.backbone.stride * (model.head.window + 1)
    noise = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8)
    pixels = np.stack([model.read(photo, ImageConfig((max(side, 16),))).pixels[0] for photo in noise])
    copy = frozen_copy(model, torch.device("cpu")).float()
    set_backend(copy, Runtime(backend="torch"))
    return copy(torch.from_numpy(pixels).permute(0, 3, 1, 2))
