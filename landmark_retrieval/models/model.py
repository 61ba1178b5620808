"""The model: backbone, head and whitening, with the preprocessing that belongs to them."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from landmark_retrieval.config import ImageConfig, ModelConfig, Precision, Runtime
from landmark_retrieval.data.photos.reading import PhotoLike, Views, listed, read_views
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.backbones.families import create_backbone
from landmark_retrieval.models.fingerprint import fingerprint
from landmark_retrieval.models.heads import create_head
from landmark_retrieval.models.orientation import Upright
from landmark_retrieval.models.whitening import Whitening


class Model(nn.Module):
    """An ordinary module from pixels to unit descriptors. `describe` does the same from photos.

    Attributes:
        config: The architecture.
        image: How `describe` resizes photos.
        upright: If there is one, `describe` turns the photos that it finds to be sideways.
        history: How the model was made, as JSON values. It does not affect descriptors.
    """

    def __init__(self, config: ModelConfig, image: ImageConfig, weights: str = "random") -> None:
        super().__init__()
        self.config, self.image = config, image
        self.history: dict[str, Any] = {}
        self.backbone = create_backbone(config, weights)
        self.head = create_head(config, self.backbone)
        self.upright: Upright | None = None
        self.whitening: Whitening | None = None

    @property
    def dim(self) -> int:
        """The length of a descriptor."""
        return self.head.dim if self.whitening is None else len(self.whitening.projection)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) RGB, as uint8 or floats from 0 to 1, to (B, dim) descriptors."""
        return self.whiten(self.pool(self.backbone(pixels), (pixels.shape[2], pixels.shape[3])))

    def pool(self, output: Tensor, size: tuple[int, int]) -> Tensor:
        """The backbone's output for photos of `size` (H, W) to descriptors, before whitening."""
        return self.head(self.backbone.features(output, size))

    def whiten(self, descriptors: Tensor) -> Tensor:
        return descriptors if self.whitening is None else self.whitening(descriptors)

    def read(self, photo: PhotoLike, image: ImageConfig | None = None) -> Views:
        """A photo's pixels as this model is shown them, under its own `image` settings unless given others."""
        stride, enlarge_box = self.backbone.stride, self.backbone.enlarges_boxes
        return read_views(photo, image or self.image, stride, stride * self.head.window, enlarge_box)

    def describe(self, photos: PhotoLike | Iterable[PhotoLike], precision: Precision = "auto") -> np.ndarray:
        """(N, dim) float32 descriptors of paths, Pillow images, arrays or tensors, on the model's device."""
        return Describer(self, Runtime(device=str(self.device), precision=precision)).describe(listed(photos))

    def fingerprint(self) -> str:
        """A hash of all that decides the descriptors: architecture, preprocessing and weights."""
        return fingerprint(self.serialised()[0])

    def serialised(self) -> tuple[dict[str, Any], bytes]:
        """What `model.json` says of the model, and the content of its weights file."""
        weights = safetensors.torch.save({name: each.cpu().contiguous() for name, each in self.state_dict().items()})
        settings = {"model": asdict(self.config), "image": asdict(self.image), "dim": self.dim}
        return {**settings, "sha256": hashlib.sha256(weights).hexdigest(), "history": self.history}, weights
