"""Telling from a transformer's features that a photo lies on its side, as it may where EXIF is missing."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landmark_retrieval.models.backbones.backbone import Features

TURNS = 0, 1, 3  # quarter turns anticlockwise; photos are hardly ever upside down
FEWEST_PHOTOS = 16
# A classifier that has seen one scene calls many others sideways, but not upright once turned. Chosen on landmarks.
_MARGIN = 0.75
_INVERSE_PENALTY = 25.0
_FOLDS = 8


def cues(features: Features) -> Tensor:
    """(B, 3 D): the class token, and how the patches change from top to bottom and from left to right."""
    assert features.token is not None
    patches = F.normalize(features.map.float(), dim=1)
    down, across = (torch.linspace(-1, 1, side, device=patches.device) for side in patches.shape[2:])
    parts = features.token.float(), patches.mean(dim=3) @ down, patches.mean(dim=2) @ across
    return torch.cat([F.normalize(part, dim=1) for part in parts], dim=1)


class Upright(nn.Module):
    """A linear classifier of `cues`: by which of `TURNS` a photo has been turned from upright.

    A turn stands only if it raises the probability of upright by `margin`. Models of format 2 have none.
    """

    weight: Tensor
    bias: Tensor
    margin: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor, margin: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self.register_buffer("margin", margin)

    def forward(self, cues: Tensor) -> Tensor:
        """The probability of each of `TURNS`."""
        return F.linear(cues, self.weight, self.bias).softmax(dim=-1)

    def judge(self, features: Features) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of `Oriented` that follow its rows. The host does not wait for them."""
        probabilities = self(cues(features))
        uprightness = probabilities[:, 0]
        return _turns(probabilities), uprightness, uprightness + (-2 if self.margin is None else self.margin)


def fit_upright(examples: Tensor, generated: Tensor) -> Upright | None:
    """Fit to the (N, 3, 3 D) cues of mostly upright photos under each of `TURNS`.

    None where held-out photos show that there is no telling, as from the air or under a microscope, or where the
    (M, 3, 3 D) cues of `generated` upright scenes show that the photos themselves lie on their side.
    """
    # A photo that looks more upright once turned would be learned by heart as upright, and never be turned.
    upright = examples[_held_out(examples)[:, :, 0].argmax(dim=1) == 0]
    if 2 * len(upright) <= len(examples):
        return None
    found = _turns(_held_out(upright)) == torch.tensor(TURNS)
    if found.float().mean(dim=0).min() < 0.5:
        return None
    classifier = _fit(upright)
    return classifier if classifier(generated)[:, :, 0].mean(dim=0).argmax() == 0 else None


def _turns(probabilities: Tensor) -> Tensor:
    """Which of `TURNS` each photo has had; 0 where in doubt."""
    return (probabilities[..., 1] > 0.5) * TURNS[1] + (probabilities[..., 2] > 0.5) * TURNS[2]


def _held_out(examples: Tensor) -> Tensor:
    """(N, 3, 3) probabilities, each photo's from a fit to other photos."""
    probabilities = torch.empty(len(examples), len(TURNS), len(TURNS))
    for fold in range(_FOLDS):
        own = torch.arange(len(examples)) % _FOLDS == fold
        probabilities[own] = _fit(examples[~own])(examples[own])
    return probabilities


def _fit(examples: Tensor) -> Upright:
    from sklearn.linear_model import LogisticRegression

    rows, labels = examples.flatten(0, 1), list(TURNS) * len(examples)
    mean = rows.mean(dim=0)
    fitted = LogisticRegression(C=_INVERSE_PENALTY, fit_intercept=False).fit((rows - mean).numpy(), labels)
    weight = torch.from_numpy(fitted.coef_).float().contiguous()
    return Upright(weight, -weight @ mean, torch.tensor(_MARGIN))
