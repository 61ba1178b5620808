"""Photos to descriptors. Mining, k-means, whitening, evaluation, extraction and queries all come through here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from landmark_retrieval import progress
from landmark_retrieval.config import ImageConfig, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.batching import Output, Step, batch_by_batch, core_by_core
from landmark_retrieval.inference.devices import place
from landmark_retrieval.inference.precisions import choose_precision, prepare, true_float32
from landmark_retrieval.models.backbones.families import Features
from landmark_retrieval.models.orientation import TURNS, choose, cues

if TYPE_CHECKING:
    from landmark_retrieval.models.model import Model


class Describer:
    """A model moved to a device and prepared for a precision. Make a new one after changing the weights.

    Attributes:
        precision: The precision in use, with auto resolved.
        stages: The backbone in that precision.
    """

    def __init__(self, model: "Model", runtime: Runtime = Runtime()) -> None:
        self.model, self.runtime = model, runtime
        self.device = place(model, runtime)
        self.precision = choose_precision(runtime.precision, model.backbone)
        self.stages = prepare(model.backbone, self.precision, runtime.backend)

    def describe(self, photos: Sequence[PhotoLike], title: str = "Describing") -> np.ndarray:
        """(N, dim) float32 descriptors. A photo that cannot be read is an error."""
        descriptors = np.empty((len(photos), self.model.dim), np.float32)
        for index, output in enumerate(self.stream(photos, title)):
            if isinstance(output, BadPhoto):
                raise output
            descriptors[index] = output.value.numpy()
        return descriptors

    def stream(self, photos: Sequence[PhotoLike], title: str = "Describing") -> Iterator[Output | BadPhoto]:
        """Each photo's descriptor, or the reason why it has none: in order, and in bounded memory."""
        for output in self.map(self.descriptors, photos, title):
            if isinstance(output, Output) and not output.value.sum().isfinite():
                raise UserError(f"The model's output is not finite in {self.precision}. Try --precision float32.")
            yield output

    def map(
        self, step: Step, photos: Sequence[PhotoLike], title: str, image: ImageConfig | None = None
    ) -> Iterator[Output | BadPhoto]:
        """Like `stream`, with any `step` in place of `descriptors`, and optionally other `image` settings."""
        read = partial(self.model.read, image=image)
        # Triton's interpreter is not thread-safe.
        if self.device.type == "cpu" and self.runtime.backend != "triton":
            outputs = core_by_core(step, read, photos)
        else:
            outputs = batch_by_batch(step, read, photos, self.device, self.runtime.batch_size)
        exact = true_float32() if self.precision == "float32" else nullcontext()
        with progress.bar(title, len(photos)) as advance, exact:
            for output in outputs:
                advance(1)
                yield output

    def features(self, pixels: Tensor) -> Features:
        """The backbone's features of a (B, 3, H, W) uint8 batch."""
        return self.model.backbone.features(self.stages(pixels), (pixels.shape[2], pixels.shape[3]))

    def turns(self, features: Features) -> list[int]:
        """For each photo, the quarter turns anticlockwise that make it upright, as far as the model can tell."""
        if self.model.upright is None:
            return [0] * len(features.map)
        return [-TURNS[choice] for choice in choose(self.model.upright(cues(features))).tolist()]

    def upright(self, step: Callable[[list[Features]], Tensor], views: list[Tensor]) -> Tensor:
        """`step` on the features at each resolution. Sideways photos are turned, and go through it again."""
        features = [self.features(pixels) for pixels in views]
        rows, turns = step(features), self.turns(features[0])
        for turn in set(turns) - {0}:
            chosen = [index for index, own in enumerate(turns) if own == turn]
            rows[chosen] = step([self.features(pixels[chosen].rot90(turn, (2, 3))) for pixels in views])
        return rows

    def pooled(self, views: list[Tensor]) -> Tensor:
        """The normalised sum of the head's output at each resolution, before whitening."""

        def pool(features: list[Features]) -> Tensor:
            first, *others = map(self.model.head, features)
            return F.normalize(sum(others, first), dim=1) if others else first

        return self.upright(pool, views)

    def descriptors(self, views: list[Tensor]) -> Tensor:
        return self.model.whiten(self.pooled(views))
