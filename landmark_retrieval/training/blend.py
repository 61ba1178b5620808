"""Fine-tuning that forgets less: the result lies part of the way from the starting weights to the trained ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class Blend:
    """`start + share × (trained − start)`, for each parameter that trains.

    Attributes:
        start: Those parameters as they were when this was made, on the CPU. With a share of 1 none are needed.
    """

    def __init__(self, model: nn.Module, share: float) -> None:
        self._share = share
        self._parameters = {name: each for name, each in model.named_parameters() if each.requires_grad and share < 1}
        self.start = {name: each.detach().to("cpu", copy=True) for name, each in self._parameters.items()}

    @torch.no_grad()
    def apply(self) -> None:
        for name, parameter in self._parameters.items():
            parameter.lerp_(self.start[name].to(parameter.device), 1 - self._share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model has the blend for a while, and then goes on training from its own weights."""
        trained = {name: each.detach().clone() for name, each in self._parameters.items()}
        try:
            self.apply()
            yield
        finally:
            for name, parameter in self._parameters.items():
                parameter.detach().copy_(trained[name])
