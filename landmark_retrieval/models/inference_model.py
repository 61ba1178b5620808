"""A model's parts, copied to a device and made fast there: from a batch of pixels to its descriptors."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from landmark_retrieval.config import Runtime
from landmark_retrieval.inference.describer import Oriented
from landmark_retrieval.inference.devices import frozen_copy, set_backend
from landmark_retrieval.inference.precisions import choose_precision
from landmark_retrieval.models.backbones.backbone import Backbone, Features
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.models.orientation import Upright
from landmark_retrieval.models.whitening import Whitening


class InferenceModel:
    """Its methods take `views`: a batch at each resolution, (B, 3, H, W) uint8.

    Attributes:
        stages: The backbone in `precision`. The head accumulates in float32.
    """

    def __init__(
        self,
        backbone: Backbone,
        head: Head,
        upright: Upright | None,
        whitening: Whitening | None,
        device: torch.device,
        runtime: Runtime,
    ) -> None:
        self.backbone, self.head = frozen_copy(backbone, device), frozen_copy(head, device)
        self.upright = upright and frozen_copy(upright, device)
        self.whitening = whitening and frozen_copy(whitening, device)
        set_backend(self.head, runtime)
        self.uses_triton = any(getattr(layer, "backend", None) == "triton" for layer in self.head.modules())
        self.uses_triton |= runtime.backend == "triton"
        self.precision = choose_precision(runtime.precision, device, backbone.has_int8)
        self.stages = self.backbone.fast_form(self.precision, runtime.backend)
        self.batch_size = backbone.batch_size

    def __call__(self, views: list[Tensor]) -> Tensor | Oriented:
        return self.oriented(self._descriptors, views)

    def features(self, pixels: Tensor) -> Features:
        return self.backbone.features(self.stages(pixels), (pixels.shape[2], pixels.shape[3]))

    def oriented(self, step: Callable[[list[Features]], Tensor], views: list[Tensor]) -> Tensor | Oriented:
        """`step` on the features at each resolution, and which photos look sideways, if the model can tell."""
        resolutions = [self.features(pixels) for pixels in views]
        rows = step(resolutions)
        return rows if self.upright is None else Oriented(rows, *self.upright.judge(resolutions[0]))

    def _descriptors(self, resolutions: list[Features]) -> Tensor:
        first, *others = map(self.head.pool, resolutions)
        pooled = F.normalize(sum(others, first), dim=1) if others else first
        return pooled if self.whitening is None else self.whitening(pooled)
