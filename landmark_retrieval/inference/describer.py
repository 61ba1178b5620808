"""Photos to descriptors. Mining, k-means, whitening, evaluation, extraction and queries all come through here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval import progress
from landmark_retrieval.config import ImageConfig, Precision, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike, Views
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.batching import Job, batch_by_batch, core_by_core
from landmark_retrieval.inference.devices import find_device
from landmark_retrieval.inference.host import own_modes
from landmark_retrieval.inference.precisions import true_float32, without_cudnn_attention


class Oriented(NamedTuple):
    """A batch's rows from a model that can tell which way is up.

    Attributes:
        turns: (B,) quarter turns clockwise that would set each photo upright.
        uprightness: (B,) how sure the model is that each is upright as it lies.
        to_beat: (B,) the uprightness that the turned photo must exceed for the turn to stand.
    """

    rows: Tensor
    turns: Tensor
    uprightness: Tensor
    to_beat: Tensor


Step = Callable[[list[Tensor]], Tensor | Oriented]
"""From a batch at each resolution, (B, 3, H, W) uint8, to one row a photo."""


class Output(NamedTuple):
    """A photo's row of the step's result, on the CPU, and its width and height as stored.

    `turns` are the quarter turns clockwise by which the model set the photo upright.
    """

    value: Tensor
    size: tuple[int, int]
    turns: int = 0


class Network(Protocol):
    """A model made ready for one device: the step that gives descriptors."""

    precision: Precision
    batch_size: int
    uses_triton: bool

    def __call__(self, views: list[Tensor]) -> Tensor | Oriented: ...


class Describable(Protocol):
    """All that describing needs of a model."""

    @property
    def dim(self) -> int: ...

    def read(self, photo: PhotoLike, image: ImageConfig | None = None) -> Views: ...

    def prepare(self, device: torch.device, runtime: Runtime) -> Network: ...

    def fingerprint(self) -> str: ...


class Describer:
    """A model prepared for a device and a precision. Make a new one after changing the model.

    Attributes:
        model: The caller's, which stays as it is and where it is.
        network: Its form on `device`. For our `Model` that is `models/inference_model.py`, which has the forward pass.
        precision: The precision in use, with auto resolved.
    """

    def __init__(self, model: Describable, runtime: Runtime = Runtime()) -> None:
        self.model: Any = model
        self.runtime, self.device = runtime, find_device(runtime.device)
        with own_modes():
            network = model.prepare(self.device, runtime)
        self.network: Any = network
        self.precision, self.batch_size = network.precision, runtime.batch_size or network.batch_size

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
        for output in self.map(self.network, photos, title):
            if isinstance(output, Output) and not np.isfinite(output.value.numpy().sum()):
                raise UserError(f"The model's output is not finite in {self.precision}. Try --precision float32.")
            yield output

    def map(
        self, step: Step, photos: Sequence[PhotoLike], title: str, image: ImageConfig | None = None
    ) -> Iterator[Output | BadPhoto]:
        """Like `stream`, with any `step` in place of the network, and optionally other `image` settings."""
        jobs, forward = (self._job(photo, image) for photo in photos), partial(self._forward, step)
        if self._goes_core_by_core:
            outputs = core_by_core(forward, jobs, len(photos))
        else:
            outputs = batch_by_batch(forward, jobs, self.device, self.batch_size)
        with progress.bar(title, len(photos)) as advance:
            for output in outputs:
                advance(1)
                yield output

    def running(self) -> ExitStack:
        """The context in which `network` is called. torch's process-wide flags change only inside it, on a GPU."""
        stack = ExitStack()
        stack.enter_context(own_modes())
        stack.enter_context(torch.no_grad())
        if self.device.type != "cpu":
            stack.enter_context(without_cudnn_attention())
            if self.precision == "float32":
                stack.enter_context(true_float32())
        return stack

    @property
    def _goes_core_by_core(self) -> bool:
        return self.device.type == "cpu" and not self.network.uses_triton  # Triton's interpreter is not thread-safe

    def _forward(self, step: Step, views: list[Tensor]) -> tuple[Tensor, ...]:
        with self.running():
            result = step(views)
        return result if isinstance(result, Oriented) else (result,)

    def _job(self, photo: PhotoLike, image: ImageConfig | None) -> Job[Output | BadPhoto]:
        """One photo, from file to row. One that looks sideways goes through the network again, turned."""
        try:
            pixels, size = self.model.read(photo, image)
        except BadPhoto as fault:
            return fault
        answer = yield pixels
        if len(answer) > 1 and (turns := int((first := Oriented(*answer)).turns)):
            second = Oriented(*(yield [np.rot90(view, -turns).copy() for view in pixels]))
            if second.uprightness > first.to_beat:
                return Output(second.rows, size, turns)
        return Output(answer[0], size)
