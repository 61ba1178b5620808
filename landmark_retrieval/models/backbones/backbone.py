"""What every backbone is: a list of stages, so that leading ones can be frozen, cached or quantised."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from landmark_retrieval.config import Precision


class Features(NamedTuple):
    """A backbone's output.

    Attributes:
        map: (B, D, H, W).
        token: A transformer's (B, D) class token.
        attention: That token's (B, H·W) attention to the map's positions, where the head asks for it.
    """

    map: Tensor
    token: Tensor | None = None
    attention: Tensor | None = None

    def in_float32(self) -> "Features":
        return Features(self.map.float(), None if self.token is None else self.token.float(), self.attention)


class Stages(Protocol):
    """Runs a range of a backbone's stages, as `Backbone.forward` does."""

    def __call__(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor: ...


class Backbone(nn.Module):
    """Pixels through `stages`. It stays in eval mode: a few triplets are too few for batch statistics.

    Args:
        stages: Modules that run one after another, from normalised (B, 3, H, W) pixels to a (B, dim, H′, W′) map.
        dim: The map's channels.
        stride: Pixels to one position of the map, along a side.
        mean: Subtracted from RGB values that run from 0 to 1. ImageNet's unless given.
        std: What they are then divided by.
    """

    mean: Tensor
    std: Tensor
    has_token = False
    has_attention = False
    has_int8 = False
    needs_whole_strides = True  # photos' sides are then rounded to multiples of `stride`
    only_size: int | None = None  # the side of its square photos, if it takes no others
    enlarges_boxes = False  # convolutions match a query box best at the scale of the database
    batch_size = 64  # photos at once on a GPU, unless the user says otherwise

    def __init__(
        self,
        stages: Sequence[nn.Module],
        dim: int,
        stride: int,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
    ) -> None:
        super().__init__()
        self.stages, self.dim, self.stride = nn.ModuleList(stages), dim, stride
        for name, values in ("mean", mean), ("std", std):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(3, 1, 1))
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

    def holds_in(self, precision: Precision) -> bool:
        """Whether its output in a half `precision` is close to float32's. That of timm's networks is."""
        return True

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        """The stages for inference in `precision`. It is called on a copy, whose layers it may replace."""
        if precision == "float32":
            return self
        dtype = getattr(torch, precision)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)  # once, where autocast would at every call

        def in_half(x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
            with torch.autocast(x.device.type, dtype):
                return self(x, start, stop)

        return in_half

    def calibrate(self, photos: Iterable[np.ndarray]) -> None:
        """Fit what the int8 form needs, if there is one, to the present weights and (H, W, 3) uint8 photos."""

    def int8_is_close(self) -> bool:
        """Whether the int8 form, if there is one, follows float32 well enough to be chosen unasked."""
        return True

    def keep_calibration(self) -> None:
        """Take the calibration to fit the present weights, as after loading both, or after a few training steps."""

    def current_state(self) -> dict[str, Tensor]:
        """The `state_dict`, with anything that was fitted to earlier weights fitted again."""
        return self.state_dict()
