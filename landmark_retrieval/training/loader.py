"""From photos' numbers to tensors: described for mining and validation, or ready for the trainable stages."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, ImageConfig, Runtime
from landmark_retrieval.data.labelled import LabelledSet
from landmark_retrieval.data.photos.reading import BadPhoto
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.inference.devices import upload
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.model import Model
from landmark_retrieval.threads import cores, threaded_map
from landmark_retrieval.training.augmentation import Augmentation
from landmark_retrieval.training.collectives import gather_rows, padded_share
from landmark_retrieval.training.feature_cache import FeatureCache
from landmark_retrieval.training.pools import Stream
from landmark_retrieval.training.signals import Signals

_CPU_BATCH = 8
_GLANCE = ImageConfig(sizes=(16,))


class TrainingLoader:
    """Runs the frozen stages in the describer's fast precision, or takes their output from the cache.

    Attributes:
        side: The training photos' side in pixels.
        unreadable: The photos that could not be read so far, in any process.
    """

    def __init__(
        self, model: Model, data: LabelledSet, config: Config, runtime: Runtime, cache: Path, signals: Signals
    ) -> None:
        self.model, self.data, self.seed, self.signals = model, data, config.seed, signals
        self.describer, self.frozen = Describer(model, runtime), config.train.frozen
        self.image = ImageConfig(sizes=(config.train.size or median_low(model.image.sizes),))
        self._blank = model.read(np.zeros((1, 1, 3), np.uint8), self.image).pixels[0]
        self.side = len(self._blank)
        self.augmentation = Augmentation(self.side) if config.train.augment else None
        self.cache = None
        if self.frozen and config.train.cache_gb and not config.train.augment:
            self.cache = FeatureCache(cache / self.describer.precision, data, config.train.cache_gb * 1e9)
        self.unreadable: set[int] = set()

    def refresh(self) -> None:
        """Describe with the present weights from now on."""
        self.model.backbone.keep_calibration()  # the trainer fits it again as the weights drift
        self.describer = Describer(self.model, self.describer.runtime)

    def describe(
        self, photos: np.ndarray, title: str, head: Callable[[Features], Tensor] | None = None
    ) -> tuple[np.ndarray, Tensor]:
        """The readable ones of `photos`, and `head`'s row for each. Processes share the work; all get the whole."""
        own = distributed.share(photos.tolist())
        with torch.no_grad():
            results = dict(self.signals.until(self._describe(own, title, head or self.describer.network.head.pool)))
        readable = self._agree(photos, results)
        rows = gather_rows([row for p in own if isinstance(row := results[p], Tensor)], self.model.device)
        if not rows.sum().isfinite():
            raise UserError(
                f"The model's output is not finite in {self.describer.precision}. Try --precision float32, "
                "or start again with a lower train.backbone_rate and train.head_rate."
            )
        return readable, rows

    def readable(self, photos: np.ndarray) -> np.ndarray:
        """The ones of `photos` that can be read, for a round that describes none of them."""
        if self.cache:
            return self.describe(photos, "Reading the pool")[0]
        own = distributed.share(photos.tolist())
        glances = threaded_map(lambda photo: self._pixels(photo, _GLANCE), own, cores(), 4 * cores())
        return self._agree(photos, dict(self.signals.until(zip(own, glances, strict=True))))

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
            yield self._batch([item if isinstance(item, Tensor) else blank for item in items]), not faults

    def _describe(
        self, photos: Sequence[int], title: str, head: Callable[[Features], Tensor]
    ) -> Iterator[tuple[int, Tensor | BadPhoto]]:
        def finish(x: Tensor) -> Tensor:
            output = self.describer.network.stages(x, self.frozen)
            return head(self.model.backbone.features(output, (self.side, self.side)))

        if self.cache is None:
            yield from self._map(lambda pixels: head(self.describer.network.features(pixels)), photos, title)
            return
        size = _CPU_BATCH if self.model.device.type == "cpu" else self.describer.batch_size
        with progress.bar(title, len(photos)) as advance:
            for start in range(0, len(photos), 8 * size):
                outputs = self._cached(self.cache, photos[start : start + 8 * size])
                yield from ((photo, fault) for photo, fault in outputs.items() if isinstance(fault, BadPhoto))
                ready = ((photo, output) for photo, output in outputs.items() if isinstance(output, Tensor))
                while batch := dict(islice(ready, size)):
                    yield from zip(batch, finish(self._batch(list(batch.values()))), strict=True)
                advance(len(outputs))

    def _cached(self, cache: FeatureCache, photos: Sequence[int]) -> dict[int, Tensor | BadPhoto | None]:
        """The frozen stages' output for each photo; what the cache lacks is computed and offered to it."""
        outputs: dict[int, Tensor | BadPhoto | None] = {photo: cache.get(photo) for photo in photos}
        missing = [photo for photo in photos if outputs[photo] is None]
        for photo, output in self._map(self._frozen_output, missing, "Running the frozen stages"):
            outputs[photo] = output
            if isinstance(output, Tensor):
                cache.put(photo, output)
        return outputs

    def _map(
        self, function: Callable[[Tensor], Tensor], photos: Sequence[int], title: str
    ) -> Iterator[tuple[int, Tensor | BadPhoto]]:
        paths = [self.data.path(photo) for photo in photos]
        outputs = self.describer.map(lambda views: function(views[0]), paths, title, self.image)
        for photo, output in zip(photos, outputs, strict=True):
            yield photo, output if isinstance(output, BadPhoto) else output.value

    def _agree(self, photos: np.ndarray, results: dict[int, Tensor | BadPhoto]) -> np.ndarray:
        """Tell the other processes which photos failed here, name each once, and return the rest."""
        self.signals.check()
        own = {photo: str(fault) for photo, fault in results.items() if isinstance(fault, BadPhoto)}
        faults = {photo: text for part in distributed.gather(own) for photo, text in part.items()}
        if len(faults) == len(photos):
            raise UserError(
                f"None of {len(photos):,} photos could be read. {faults[photos[0]]} Restore them and run this again."
            )
        for photo in sorted(faults.keys() - self.unreadable):
            progress.say(f"{faults[photo]} Leaving it out.")
        self.unreadable |= faults.keys()
        return photos[~np.isin(photos, list(faults))]

    def _pixels(self, photo: int, image: ImageConfig) -> Tensor | BadPhoto:
        try:
            return torch.from_numpy(self.model.read(self.data.path(photo), image).pixels[0])
        except BadPhoto as fault:
            return fault

    def _load(self, step: int, slot: int, photo: int) -> Tensor | BadPhoto:
        """The frozen stages' output if it is cached, otherwise (side, side, 3) uint8 pixels."""
        if self.cache and (output := self.cache.get(photo)) is not None:
            return output
        pixels = self._pixels(photo, self.image)
        if self.augmentation is None or isinstance(pixels, BadPhoto):
            return pixels
        seed = np.random.SeedSequence([self.seed, Stream.AUGMENTATION, step, slot]).generate_state(1)[0]
        return torch.from_numpy(self.augmentation(pixels.numpy(), int(seed)))

    def _batch(self, items: list[Tensor]) -> Tensor:
        """What `_load` gave, as one input to the first trainable stage."""
        device = self.model.device
        if self.cache is None:
            pixels = upload(items, device).permute(0, 3, 1, 2)
            x = self._frozen_output(pixels) if self.frozen else pixels
        else:  # a miss is computed alone, as for the cache, so that it rounds as a hit does
            uploaded = (upload([item], device) for item in items)
            x = torch.cat(
                [self._frozen_output(x.permute(0, 3, 1, 2)) if x.dtype == torch.uint8 else x for x in uploaded]
            )
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
        return x.to(torch.float32, memory_format=layout) if self.frozen else x

    @torch.no_grad()
    def _frozen_output(self, pixels: Tensor) -> Tensor:
        output = self.describer.network.stages(pixels, 0, self.frozen)
        return output if self.describer.precision == "float32" else output.bfloat16()
