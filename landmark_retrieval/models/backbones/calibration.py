"""What a backbone with an int8 form must know of its activations, and whether that still fits its weights."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.models.backbones.backbone import Backbone


class CalibratedBackbone(Backbone):
    """A backbone whose int8 form is made from its weights and from `ranges`. Call `expect_ranges` once it is built.

    Attributes:
        ranges: What `measure` gave, or zeros.
    """

    ranges: Tensor

    def expect_ranges(self, count: int) -> None:
        self.register_buffer("ranges", torch.zeros(count))
        self._stock_layers = self._describe_layers()
        self._calibrated_for: list[int] = []
        self._stand_in = _StandIn()

    def measure(self, photos: list[Tensor], patterns: list[Tensor]) -> Tensor:
        """The `ranges` for the present weights, from batches of one, (1, 3, H, W) uint8.

        The `patterns` have full contrast, so that dim or dull photos cannot leave the ranges too narrow.
        """
        raise NotImplementedError

    @property
    def has_int8(self) -> bool:  # type: ignore[override]
        """The fast forms stand in for the stock layers, so they would pass over a user's own layers and hooks."""
        return self._describe_layers() == self._stock_layers

    def calibrate(self, photos: Iterable[np.ndarray]) -> None:
        if self.has_int8:
            self.ranges = self._measured(photos)
            self.keep_calibration()

    def keep_calibration(self) -> None:
        self._calibrated_for = self._weight_sums()

    def current_state(self) -> dict[str, Tensor]:
        is_stale = self.has_int8 and self._weight_sums() != self._calibrated_for
        return self.state_dict() | ({"ranges": self.current_ranges()} if is_stale else {})

    def current_ranges(self) -> Tensor:
        """`ranges`, unless there are none or the weights have changed since. Generated photos then stand in."""
        if (sums := self._weight_sums()) == self._calibrated_for and self.ranges.any():
            return self.ranges
        fitted_to, ranges = self._stand_in.last
        if fitted_to != sums:
            self._stand_in.last = sums, (ranges := self._measured(sample_facades(2, size=224)))
        return ranges.to(self.ranges.device)

    def batches(self, photos: Iterable[np.ndarray]) -> list[Tensor]:
        """(H, W, 3) photos as batches of one, on the backbone's device."""
        return [torch.from_numpy(photo)[None].permute(0, 3, 1, 2).to(self.mean.device) for photo in photos]

    @torch.no_grad()
    def _measured(self, photos: Iterable[np.ndarray]) -> Tensor:
        return self.measure(self.batches(photos), self.batches(_patterns())).float()

    def _weight_sums(self) -> list[int]:
        """Sums of the weights' bits: the same on every device, and different after almost any change."""
        tensors = (each for name, each in self.state_dict().items() if name != "ranges")
        return torch.stack([each.float().view(torch.int32).sum(dtype=torch.int32) for each in tensors]).tolist()

    def _describe_layers(self) -> list[tuple]:
        return [
            (type(layer), layer.extra_repr(), bool(layer._forward_hooks or layer._forward_pre_hooks))
            for layer in self.stages.modules()
        ]


class _StandIn:
    """The weight sums and ranges of the last fit to generated photos. Copies share it, since each describer has one."""

    last: tuple[list[int], Tensor] = [], torch.empty(0)

    def __deepcopy__(self, memo: Any) -> "_StandIn":
        return self


def _patterns() -> Iterator[np.ndarray]:
    """Tilted mosaics of random tiles, from coarse to fine, in black and white and in pure colours."""
    rng = np.random.default_rng(0)
    for tiles, channels in product((6, 12, 24, 48), (1, 3)):
        mosaic = np.broadcast_to(rng.integers(0, 2, (tiles, tiles, channels), np.uint8) * 255, (tiles, tiles, 3))
        image = Image.fromarray(mosaic).resize((160, 160), Image.Resampling.NEAREST)
        yield np.array(image.rotate(rng.uniform(0, 90), Image.Resampling.BILINEAR).crop((24, 24, 136, 136)))
