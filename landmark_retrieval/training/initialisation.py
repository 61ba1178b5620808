"""What a model learns without labels: its head's start, the int8 ranges, which way is up, and the whitening."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, ImageConfig, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike
from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.describer import Describer, Output
from landmark_retrieval.inference.devices import place
from landmark_retrieval.inference.host import idle_cores, own_modes
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.orientation import FEWEST_PHOTOS, TURNS, Upright, cues, fit_upright
from landmark_retrieval.models.restoring import require_restorable
from landmark_retrieval.models.whitening import Whitening, fit_whitening, whitened_dim
from landmark_retrieval.training.seeds import seeded

T = TypeVar("T")

_START_VECTORS = 50_000
_RANGE_PHOTOS, _UPRIGHT_PHOTOS, _UPRIGHT_SCENES = 8, 96, 4
_SMALL_SIZE, _UPRIGHT_SIZE = 224, 112
_ADAPTING_PHOTOS = 48  # a smaller start says little of what a store will hold


def sample_photos(count: int, photo: Callable[[int], T], config: Config) -> list[T]:
    """As many of `count` photos as the functions below read, in seeded random order. Each takes a prefix."""
    wanted = min(count, max(config.init.photos, config.whitening.photos if config.whitening.dim != 0 else 0))
    return [photo(int(index)) for index in np.random.default_rng(config.seed).permutation(count)[:wanted]]


def initialise(sample: Sequence[Path], config: Config, runtime: Runtime, scenes: int = 0) -> Model:
    """A whole model without labels."""
    model = start_model(new_model(config), sample, config, runtime, scenes)
    fit_postprocessing(model, sample, config, runtime)
    return model


def new_model(config: Config) -> Model:
    """The recipe's pretrained backbone, and a seeded head that has seen no photos."""
    with seeded(config.seed):
        return Model(config.model, config.image, config.init.weights).eval()


@own_modes()
def start_model(model: Model, sample: Sequence[Path], config: Config, runtime: Runtime, scenes: int = 0) -> Model:
    """Start a new model's head from `sample` and as many generated `scenes`. Every process gets the same."""
    whitened_dim(config.whitening, len(sample[: config.whitening.photos]), model.head.dim)  # fail before long work
    model.history = {"init": {**asdict(config.init), "seed": config.seed}}
    place(model, runtime)
    if distributed.is_first():
        calibrate(model, sample)
        if type(model.head).start is not Head.start:
            _init_head(model, sample[: config.init.photos], scenes, config, runtime)
    distributed.broadcast(model.state_dict().values())
    model.backbone.keep_calibration()
    if not model.is_built_in:
        require_restorable(model)  # now, and not after hours of training
    return model


def calibrate(model: Model, sample: Sequence[Path]) -> None:
    """Fit the backbone's int8 ranges, if it has any, to its present weights."""

    def photos() -> Iterator[np.ndarray]:
        for path in sample:
            try:
                yield model.read(path, ImageConfig(sizes=(min(_SMALL_SIZE, *model.image.sizes),))).pixels[0]
            except BadPhoto:
                continue

    model.backbone.calibrate(islice(photos(), _RANGE_PHOTOS))


@own_modes()
def fit_postprocessing(model: Model, sample: Sequence[Path], config: Config, runtime: Runtime) -> None:
    """Fit what depends on the final weights: the orientation, then the whitening. The model must have neither."""
    if model.history.get("init", {}).get("upright") and model.backbone.has_token:
        model.upright = distributed.on_first(lambda: _fit_upright(model, sample[:_UPRIGHT_PHOTOS], runtime))
    model.whitening = _fit_whitening(model, sample[: config.whitening.photos], config, runtime)
    model.to(model.device)


def _init_head(model: Model, photos: Sequence[Path], scenes: int, config: Config, runtime: Runtime) -> None:
    def local_features(views: list[Tensor]) -> Tensor:
        """For a head that adapts, the class token comes first."""
        features = describer.network.features(views[0])
        vectors = describer.network.head.sample_vectors(features)
        return torch.cat([features.token[:, None], vectors], dim=1) if head.adapts else vectors

    def sampled(photos: Sequence[PhotoLike]) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in _readable(describer.map(local_features, photos, "Sampling local features", image)):
            token, vectors = rows.tensor_split([int(head.adapts)])
            yield token.clone(), vectors[torch.randperm(len(vectors), generator=generator)[:each]]

    describer, head = Describer(model, runtime), model.head
    image = replace(model.image, sizes=(median_low(model.image.sizes),))
    image = _halved(image, _SMALL_SIZE) if head.starts_at_half_size else image
    generator, each = torch.Generator().manual_seed(config.seed), -(-_START_VECTORS // (len(photos) + scenes))
    tokens, own = zip(*sampled(photos), strict=True)
    generated = [vectors for _, vectors in sampled(sample_facades(scenes))] if scenes else []
    with torch.no_grad(), seeded(config.seed):
        head.start(torch.cat([*own, *generated]).to(model.device), config)
        if head.adapts and len(tokens) >= _ADAPTING_PHOTOS:
            head.adapt(torch.cat(tokens))


def _fit_upright(model: Model, photos: Sequence[Path], runtime: Runtime) -> Upright | None:
    def turned_cues(views: list[Tensor]) -> Tensor:
        return torch.stack([cues(describer.network.features(views[0].rot90(turn, (2, 3)))) for turn in TURNS], dim=1)

    def examples(photos: Sequence[PhotoLike]) -> Tensor:
        outputs = describer.map(turned_cues, photos, "Learning which way is up", _halved(model.image, _UPRIGHT_SIZE))
        return torch.stack(list(_readable(outputs)))

    describer = Describer(model, runtime)
    if len(own := examples(photos)) < FEWEST_PHOTOS:
        cause = "are too few to learn from"
    elif upright := fit_upright(own, examples(sample_facades(_UPRIGHT_SCENES))):
        return upright
    else:
        cause = "do not show which way is up"
    progress.say(
        f"This model will not turn sideways photos: the sampled ones {cause}. "
        f"One made from {FEWEST_PHOTOS} or more upright photos would."
    )
    return None


def _halved(image: ImageConfig, least: int) -> ImageConfig:
    """A transformer's features at half the size fit as well, at a fifth of the cost."""
    size = median_low(image.sizes)
    return replace(image, sizes=(max(size // 2, min(size, least)),))


def _fit_whitening(model: Model, photos: Sequence[Path], config: Config, runtime: Runtime) -> Whitening | None:
    """None where the sample is too small. Processes share the describing, and all get the result."""
    of_places = "positions" in model.history.get("train", {})
    dim = whitened_dim(config.whitening, len(photos), model.head.dim, of_places)
    if not dim:
        if config.whitening.dim is None:
            progress.say(f"No whitening: {len(photos):,} photos are too few for one that helps.")
        return None
    describer, mine = Describer(model, runtime), distributed.share(photos)
    descriptors, count = torch.empty(len(mine), model.head.dim, dtype=torch.float16), 0
    for count, row in enumerate(_readable(describer.stream(mine, "Describing for whitening")), 1):
        descriptors[count - 1] = row
    descriptors = distributed.concatenate_on_first(descriptors[:count])
    if distributed.is_first():
        progress.say(f"Whitening {len(descriptors):,} descriptors to {dim:,} values.")
        dim = whitened_dim(replace(config.whitening, dim=dim), *descriptors.shape)  # some may have been unreadable
        with idle_cores():
            whitening = fit_whitening(descriptors, dim, describer.device, of_places)
    else:
        whitening = Whitening(torch.empty(model.head.dim), torch.empty(dim, model.head.dim))
    distributed.broadcast(whitening.buffers())
    return whitening


def _readable(outputs: Iterator[Output | BadPhoto]) -> Iterator[Tensor]:
    """The values of the photos that could be read, of which there must be some."""
    first_fault, any_read = None, False
    for output in outputs:
        if isinstance(output, BadPhoto):
            first_fault = first_fault or output
        else:
            any_read = True
            yield output.value
    if not any_read:
        raise UserError(f"None of the sampled photos could be read. {first_fault or ''}")
