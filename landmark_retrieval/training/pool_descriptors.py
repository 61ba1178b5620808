"""Describing many photos with the present weights, for mining and validation.

Processes share the work, and all get the whole. Photos that cannot be read are named once and left out.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Step
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.threads import cores, threaded_map
from landmark_retrieval.training.collectives import gather_rows
from landmark_retrieval.training.feature_cache import FeatureCache
from landmark_retrieval.training.loader import TrainingLoader

_CPU_BATCH = 8

_Rows = Iterator[tuple[int, Tensor | BadPhoto]]


def describe_pool(
    loader: TrainingLoader, photos: np.ndarray, title: str, head: Callable[[Features], Tensor] | None = None
) -> tuple[np.ndarray, Tensor]:
    """The readable ones of `photos`, and `head`'s row for each, as training sees them: square, at one size."""
    own, head = distributed.share(photos.tolist()), head or loader.describer.network.head.pool
    if loader.cache:
        return _collect(loader, photos, _through_cache(loader, loader.cache, own, title, head))
    rows = _map(loader, lambda views: head(loader.describer.network.features(views[0])), own, title, loader.image)
    return _collect(loader, photos, rows)


def describe_as_deployed(loader: TrainingLoader, photos: np.ndarray, title: str) -> tuple[np.ndarray, Tensor]:
    """The same, as the finished model will see them, at its own sizes and aspect. There is no whitening yet."""
    if loader.image == loader.model.image:
        return describe_pool(loader, photos, title)
    own = distributed.share(photos.tolist())
    return _collect(loader, photos, _map(loader, loader.describer.network, own, title, loader.model.image))


def readable_photos(loader: TrainingLoader, photos: np.ndarray) -> np.ndarray:
    """The ones of `photos` that can be read, for a round that mines no pool."""
    if loader.cache:
        return describe_pool(loader, photos, "Reading the pool")[0]
    own = distributed.share(photos.tolist())
    glances = threaded_map(loader.glance, own, cores(), 4 * cores())
    return _agree_on_readable(loader, photos, dict(loader.signals.until(zip(own, glances, strict=True))))


def _map(loader: TrainingLoader, step: Step, photos: Sequence[int], title: str, image: ImageConfig) -> _Rows:
    outputs = loader.describer.map(step, [loader.data.path(photo) for photo in photos], title, image)
    for photo, output in zip(photos, outputs, strict=True):
        yield photo, output if isinstance(output, BadPhoto) else output.value


def _through_cache(
    loader: TrainingLoader, cache: FeatureCache, photos: Sequence[int], title: str, head: Callable[[Features], Tensor]
) -> _Rows:
    size = _CPU_BATCH if loader.model.device.type == "cpu" else loader.describer.batch_size
    with progress.bar(title, len(photos)) as advance:
        for start in range(0, len(photos), 8 * size):
            outputs = frozen_outputs(loader, cache, photos[start : start + 8 * size])
            yield from ((photo, fault) for photo, fault in outputs.items() if isinstance(fault, BadPhoto))
            ready = ((photo, output) for photo, output in outputs.items() if isinstance(output, Tensor))
            while batch := dict(islice(ready, size)):
                with loader.describer.running():
                    output = loader.describer.network.stages(loader.collate(list(batch.values())), loader.frozen)
                    rows = head(loader.model.backbone.features(output, (loader.side, loader.side)))
                yield from zip(batch, rows, strict=True)
            advance(len(outputs))


def frozen_outputs(
    loader: TrainingLoader, cache: FeatureCache, photos: Sequence[int]
) -> dict[int, Tensor | BadPhoto | None]:
    """The frozen stages' output for each photo. What the cache lacks is computed and offered to it."""
    outputs: dict[int, Tensor | BadPhoto | None] = {photo: cache.get(photo) for photo in photos}
    missing, title = [photo for photo in photos if outputs[photo] is None], "Running the frozen stages"
    for photo, output in _map(loader, lambda views: loader.run_frozen(views[0]), missing, title, loader.image):
        outputs[photo] = output
        if isinstance(output, Tensor):
            cache.put(photo, output)
    return outputs


def _collect(loader: TrainingLoader, photos: np.ndarray, own: _Rows) -> tuple[np.ndarray, Tensor]:
    """From this process's rows to those of all, in the order of `photos`."""
    with torch.no_grad():
        results = dict(loader.signals.until(own))
    readable = _agree_on_readable(loader, photos, results)
    ordered = (results[photo] for photo in distributed.share(photos.tolist()))
    rows = gather_rows([row for row in ordered if isinstance(row, Tensor)], loader.model.device)
    if not rows.sum().isfinite():
        raise UserError(
            f"The model's output is not finite in {loader.describer.precision}. Try --precision float32, "
            "or start again with a lower train.backbone_rate and train.head_rate."
        )
    return readable, rows


def _agree_on_readable(loader: TrainingLoader, photos: np.ndarray, results: dict[int, Tensor | BadPhoto]) -> np.ndarray:
    """Tell the other processes which photos failed here, name each once, and return the rest."""
    loader.signals.check()
    own = {photo: str(fault) for photo, fault in results.items() if isinstance(fault, BadPhoto)}
    faults = {photo: text for part in distributed.gather(own) for photo, text in part.items()}
    if len(faults) == len(photos):
        raise UserError(
            f"None of {len(photos):,} photos could be read. {faults[photos[0]]} Restore them and run this again."
        )
    for photo in sorted(faults.keys() - loader.unreadable):
        progress.say(f"{faults[photo]} Leaving it out.")
    loader.unreadable |= faults.keys()
    return photos[~np.isin(photos, list(faults))]
