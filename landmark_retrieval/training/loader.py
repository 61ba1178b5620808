"""From a step's photos to the input of the trainable stages: read, augmented, and through the frozen stages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval import progress
from landmark_retrieval.config import Config, ImageConfig, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto, read_views
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.inference.devices import upload
from landmark_retrieval.models.model import Model
from landmark_retrieval.threads import cores, threaded_map
from landmark_retrieval.training.augmentation import Augmentation
from landmark_retrieval.training.collectives import padded_share
from landmark_retrieval.training.feature_cache import FeatureCache, frozen_fingerprint
from landmark_retrieval.training.seeds import Stream, derived_seed
from landmark_retrieval.training.signals import Signals
from landmark_retrieval.training.training_data import Photos

_GLANCE = ImageConfig(sizes=(16,))


def can_be_read(photo: Path) -> bool:
    try:
        read_views(photo, _GLANCE)
    except BadPhoto:
        return False
    return True


class TrainingLoader:
    """Runs the frozen stages in the describer's fast precision, or takes their output from the cache.

    Attributes:
        image: How training photos are resized.
        side: The training photos' side in pixels.
        unreadable: The photos that could not be read so far, in any process.
    """

    def __init__(
        self, model: Model, data: Photos, config: Config, runtime: Runtime, cache: Path, signals: Signals
    ) -> None:
        self.model, self.data, self.seed, self.signals = model, data, config.seed, signals
        self.describer, self.frozen = Describer(model, runtime), config.train.frozen
        self.image = ImageConfig(sizes=(config.train.size or model.image.training_size,))
        self._blank = model.read(np.zeros((1, 1, 3), np.uint8), self.image).pixels[0]
        self.side = len(self._blank)
        self.augmentation = Augmentation(self.side) if config.train.augment else None
        self.cache = None
        if self.frozen and config.train.cache_gb and not config.train.augment:
            if config.train.cache:
                cache = Path(config.train.cache).expanduser() / frozen_fingerprint(model, self.frozen, self.side)
            self.cache = FeatureCache(cache / self.describer.precision, data, config.train.cache_gb * 1e9)
        self.unreadable: set[int] = set()

    def refresh(self) -> None:
        """Describe with the present weights from now on, in the same precision."""
        self.model.backbone.keep_calibration()  # the trainer fits it again as the weights drift
        self.describer = Describer(self.model, replace(self.describer.runtime, precision=self.describer.precision))

    def batches(self, steps: Sequence[Sequence[int]], first: int) -> Iterator[tuple[Tensor, bool]]:
        """For each step, this process's input to the trainable stages, and whether all its photos were read."""
        shares = [padded_share(list(enumerate(photos))) for photos in steps]
        jobs = [(step, slot, photo) for step, share in enumerate(shares, first) for slot, photo in share]
        ahead = 3 * max(map(len, shares), default=0) + cores()
        loaded = threaded_map(lambda job: self._load(*job), jobs, cores(), ahead)
        for share in shares:
            items = list(islice(loaded, len(share)))
            faults = [item for item in items if isinstance(item, BadPhoto)]
            for fault in faults:
                progress.say(f"{fault} Skipping a step.")
            blank = torch.from_numpy(self._blank)
            yield self.collate([item if isinstance(item, Tensor) else blank for item in items]), not faults

    def glance(self, photo: int) -> Tensor | BadPhoto:
        """A photo's pixels at a tiny size, or the reason why it cannot be read."""
        return self._pixels(photo, _GLANCE)

    def collate(self, items: list[Tensor]) -> Tensor:
        """Pixels or cached outputs, as one input to the first trainable stage."""
        device = self.model.device
        if self.cache is None:
            pixels = upload(items, device).permute(0, 3, 1, 2)
            x = self.run_frozen(pixels) if self.frozen else pixels
        else:  # a miss is computed alone, as for the cache, so that it rounds as a hit does
            uploaded = (upload([item], device) for item in items)
            x = torch.cat([self.run_frozen(x.permute(0, 3, 1, 2)) if x.dtype == torch.uint8 else x for x in uploaded])
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
        return x.to(torch.float32, memory_format=layout) if self.frozen else x

    @torch.no_grad()
    def run_frozen(self, pixels: Tensor) -> Tensor:
        output = self.describer.network.stages(pixels, 0, self.frozen)
        return output if self.describer.precision == "float32" else output.bfloat16()

    def _load(self, step: int, slot: int, photo: int) -> Tensor | BadPhoto:
        """The frozen stages' output if it is cached, otherwise (side, side, 3) uint8 pixels."""
        if self.cache and (output := self.cache.get(photo)) is not None:
            return output
        pixels = self._pixels(photo, self.image)
        if self.augmentation is None or isinstance(pixels, BadPhoto):
            return pixels
        seed = derived_seed(self.seed, Stream.AUGMENTATION, step, slot)
        return torch.from_numpy(self.augmentation(pixels.numpy(), seed))

    def _pixels(self, photo: int, image: ImageConfig) -> Tensor | BadPhoto:
        try:
            return torch.from_numpy(self.model.read(self.data.path(photo), image).pixels[0])
        except BadPhoto as fault:
            return fault
