"""A model's parts, copied to a device and made fast there: from a batch of pixels to its descriptors."""

from collections.abc import Callable

import torch
from torch import Tensor

from landmark_retrieval import progress
from landmark_retrieval.config import Runtime
from landmark_retrieval.inference.describer import Oriented
from landmark_retrieval.inference.devices import frozen_copy, set_backend
from landmark_retrieval.inference.precisions import choose_precision
from landmark_retrieval.models.backbones.backbone import Backbone, Features
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.models.orientation import Upright
from landmark_retrieval.models.whitening import Whitening

# A backbone's batch size is meant for photos of up to this many pixels. Larger ones go through it in parts.
_USUAL_PIXELS = 512 * 512
_SMALLEST_BATCH = 16  # a model that takes large photos may well be given small ones


class InferenceModel:
    """Its methods take `views`: a batch at each resolution, (B, 3, H, W), as uint8 or floats from 0 to 1.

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
        largest_side: int,
    ) -> None:
        self.backbone, self.head = frozen_copy(backbone, device), frozen_copy(head, device)
        self.upright = upright and frozen_copy(upright, device)
        self.whitening = whitening and frozen_copy(whitening, device)
        set_backend(self.head, runtime)
        self.uses_triton = any(getattr(layer, "backend", None) == "triton" for layer in self.head.modules())
        self.uses_triton |= runtime.backend == "triton"
        self.precision = choose_precision(
            runtime.precision, device, backbone.has_int8, lambda: head.tolerates_int8 and self.backbone.int8_is_close()
        )
        if self.precision != "float32" and not self.backbone.holds_in(self.precision):
            progress.say(f"This network's output in {self.precision} is not close to float32's, so it runs in float32.")
            self.precision = "float32"
        self.stages = self.backbone.fast_form(self.precision, runtime.backend)
        budget = backbone.batch_size * _USUAL_PIXELS
        self.batch_size = min(backbone.batch_size, max(_SMALLEST_BATCH, budget // largest_side**2))
        self._most_pixels = None if runtime.batch_size else budget

    def __call__(self, views: list[Tensor]) -> Tensor | Oriented:
        return self.oriented(self._descriptors, views)

    def features(self, pixels: Tensor) -> Features:
        if self.precision == "int8" and pixels.is_floating_point():
            pixels = (pixels * 255).round_().to(torch.uint8)
        photos, _, height, width = pixels.shape
        at_once = max(1, self._most_pixels // (height * width)) if self._most_pixels else photos
        output = self.stages(pixels) if photos <= at_once else torch.cat([*map(self.stages, pixels.split(at_once))])
        return self.backbone.features(output, (height, width))

    def oriented(self, step: Callable[[list[Features]], Tensor], views: list[Tensor]) -> Tensor | Oriented:
        """`step` on the features at each resolution, and which photos look sideways, if the model can tell."""
        resolutions = [self.features(pixels) for pixels in views]
        rows = step(resolutions)
        return rows if self.upright is None else Oriented(rows, *self.upright.judge(resolutions[0]))

    def _descriptors(self, resolutions: list[Features]) -> Tensor:
        each = [self.head.pool(features) for features in resolutions]
        pooled = self.head.join(each) if len(each) > 1 else each[0]
        return pooled if self.whitening is None else self.whitening(pooled)
