"""Telling from a transformer's features that a photo lies on its side, as it may where EXIF is missing."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.models.backbones.families import Features

TURNS = 0, 1, 3  # quarter turns anticlockwise; photos are hardly ever upside down
FEWEST_PHOTOS = 16
_WEIGHT_DECAY = 0.02
_FOLDS = 8


def cues(features: Features) -> Tensor:
    """(B, 3 D): the class token, and how the patches change from top to bottom and from left to right."""
    assert features.token is not None
    patches = F.normalize(features.map.float(), dim=1)
    down, across = (torch.linspace(-1, 1, side, device=patches.device) for side in patches.shape[2:])
    parts = features.token.float(), patches.mean(dim=3) @ down, patches.mean(dim=2) @ across
    return torch.cat([F.normalize(part, dim=1) for part in parts], dim=1)


class Upright(nn.Module):
    """A linear classifier of `cues`: by which of `TURNS` a photo has been turned from upright."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, cues: Tensor) -> Tensor:
        """The probability of each of `TURNS`."""
        return F.linear(cues, self.weight, self.bias).softmax(dim=-1)


def choose(probabilities: Tensor) -> Tensor:
    """Each photo's position in `TURNS`; 0 where in doubt."""
    confidence, choice = probabilities.max(dim=-1)
    return choice * (confidence > 0.5)


def fit_upright(examples: Tensor) -> Upright | None:
    """Fit to the (N, 3, 3 D) cues of mostly upright photos under each of `TURNS`.

    None where held-out photos show that there is no telling, as from the air or under a microscope.
    """
    # A photo that looks more upright once turned would be learned by heart as upright, and never be turned.
    upright = examples[_held_out(examples)[:, :, 0].argmax(dim=1) == 0]
    if 2 * len(upright) <= len(examples):
        return None
    found = choose(_held_out(upright)) == torch.arange(len(TURNS))
    return _fit(upright) if found.float().mean(dim=0).min() >= 0.5 else None


def _held_out(examples: Tensor) -> Tensor:
    """(N, 3, 3) probabilities, each photo's from a fit to other photos."""
    probabilities = torch.empty(len(examples), len(TURNS), len(TURNS))
    for fold in range(_FOLDS):
        own = torch.arange(len(examples)) % _FOLDS == fold
        probabilities[own] = _fit(examples[~own])(examples[own])
    return probabilities


@torch.enable_grad()
def _fit(examples: Tensor) -> Upright:
    """Logistic regression."""
    rows, labels = examples.flatten(0, 1), torch.arange(len(TURNS)).repeat(len(examples))
    mean = rows.mean(dim=0)
    weight = torch.zeros(len(TURNS), len(mean), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(F.linear(rows - mean, weight), labels, reduction="sum")
        value = value + _WEIGHT_DECAY * weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return Upright(weight.detach(), -weight.detach() @ mean)
