"""Telling from a transformer's features that a photo lies on its side, as it may where EXIF is missing."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.model.backbones import Features

TURNS = 0, 1, 3  # quarter turns anticlockwise; photos are hardly ever upside down
_CONFIDENCE = 0.5
_WEIGHT_DECAY = 0.02
_FEWEST_PHOTOS, _FOLDS = 16, 4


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
        """Each photo's position in `TURNS`; 0 where in doubt."""
        confidence, choice = F.linear(cues, self.weight, self.bias).softmax(dim=-1).max(dim=-1)
        return choice * (confidence > _CONFIDENCE)


def fit_upright(examples: Tensor) -> Upright | None:
    """Fit to the (N, 3, 3 D) cues of mostly upright photos under each of `TURNS`.

    None where held-out photos show that there is no telling, as from the air or under a microscope.
    """
    if len(examples) < _FEWEST_PHOTOS:
        return None
    folds = torch.arange(len(examples)) % _FOLDS
    verdicts = torch.cat([_fit(examples[folds != fold])(examples[folds == fold]) for fold in range(_FOLDS)])
    found = (verdicts == torch.arange(len(TURNS)))[:, 1:].float().mean()
    mistaken = (verdicts[:, 0] != 0).float().mean()  # or truly sideways
    return _fit(examples) if found >= max(0.5, 4 * float(mistaken)) else None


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
