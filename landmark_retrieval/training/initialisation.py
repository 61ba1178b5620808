"""What a model learns without labels: NetVLAD's start, the int8 ranges, which way is up, and the whitening."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
import torch.nn.functional as F
from landmark_kernels import reference
from torch import Tensor

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, ImageConfig, Runtime
from landmark_retrieval.data.photos.reading import BadPhoto
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.batching import Output
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.inference.devices import place
from landmark_retrieval.models.backbones import vgg_int8
from landmark_retrieval.models.backbones.families import VGG
from landmark_retrieval.models.heads import AttendedHead, NetVLADHead
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.orientation import FEWEST_PHOTOS, TURNS, Upright, cues, fit_upright
from landmark_retrieval.models.whitening import Whitening, fit_whitening, whitened_dim

_KMEANS_VECTORS = 50_000
_RANGE_PHOTOS, _UPRIGHT_PHOTOS = 8, 96
_SMALL_SIZE = 224


def sample_photos(count: int, path: Callable[[int], Path], config: Config) -> list[Path]:
    """As many of `count` photos as the functions below read, in seeded random order. Each takes a prefix."""
    wanted = min(count, max(config.init.photos, config.whitening.photos if config.whitening.dim != 0 else 0))
    return [path(int(index)) for index in np.random.default_rng(config.seed).permutation(count)[:wanted]]


def initialise(sample: Sequence[Path], config: Config, runtime: Runtime) -> Model:
    """A whole model without labels."""
    model = start(sample, config, runtime)
    finish(model, sample, config, runtime)
    return model


def start(sample: Sequence[Path], config: Config, runtime: Runtime) -> Model:
    """The pretrained backbone with its head started from k-means. Every process gets the same model."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        model = Model(config.model, config.image, config.init.weights).eval()
    whitened_dim(config.whitening, len(sample[: config.whitening.photos]), model.head.dim)  # fail before long work
    model.history = {"init": {**asdict(config.init), "seed": config.seed}}
    place(model, runtime)
    if distributed.is_first():
        fit_ranges(model, sample)
        if isinstance(model.head, NetVLADHead):
            _start_netvlad(model, model.head, sample[: config.init.photos], config, runtime)
    distributed.broadcast(model.state_dict().values())
    return model


def fit_ranges(model: Model, sample: Sequence[Path]) -> None:
    """Fit a VGG's int8 ranges to its present weights. Other backbones have none."""
    if not isinstance(model.backbone, VGG):
        return
    photos = []
    for path in sample:
        try:
            photos += model.read(path, ImageConfig(sizes=(min(_SMALL_SIZE, *model.image.sizes),))).pixels
        except BadPhoto:
            continue
        if len(photos) == _RANGE_PHOTOS:
            break
    vgg_int8.fit_ranges(model.backbone, photos)


def finish(model: Model, sample: Sequence[Path], config: Config, runtime: Runtime) -> None:
    """Fit what depends on the final weights. The model must not have these parts yet."""
    if model.history.get("init", {}).get("upright") and getattr(model.backbone, "has_token", False):
        model.upright = distributed.on_first(lambda: _fit_upright(model, sample[:_UPRIGHT_PHOTOS], runtime))
    _add_whitening(model, sample, config, runtime)
    model.to(model.device)


def _fit_upright(model: Model, photos: Sequence[Path], runtime: Runtime) -> Upright | None:
    def examples(views: list[Tensor]) -> Tensor:
        return torch.stack([cues(describer.features(views[0].rot90(turn, (2, 3)))) for turn in TURNS], dim=1)

    describer = Describer(model, runtime)
    outputs = _readable(describer.map(examples, photos, "Learning which way is up", _halved(model.image)))
    readable = list(outputs)
    upright = fit_upright(torch.stack(readable)) if len(readable) >= FEWEST_PHOTOS else None
    if upright is None:
        cause = "do not agree on which way is up" if len(readable) >= FEWEST_PHOTOS else "are too few to learn from"
        progress.say(
            f"This model will not turn sideways photos: the sampled ones {cause}. "
            f"One made from {FEWEST_PHOTOS} or more upright photos would."
        )
    return upright


def _halved(image: ImageConfig) -> ImageConfig:
    """A transformer's features at half the size fit as well, at a fifth of the cost."""
    size = median_low(image.sizes)
    return replace(image, sizes=(max(size // 2, min(size, _SMALL_SIZE)),))


def _add_whitening(model: Model, sample: Sequence[Path], config: Config, runtime: Runtime) -> None:
    """Fit the whitening where the sample is large enough. Processes share the describing; all get the result."""
    photos = sample[: config.whitening.photos]
    dim = whitened_dim(config.whitening, len(photos), model.head.dim)
    if not dim:
        if config.whitening.dim is None:
            progress.say(f"No whitening: {len(photos):,} photos are too few for one that helps.")
        return
    describer, mine = Describer(model, runtime), distributed.share(photos)
    descriptors, count = torch.empty(len(mine), model.head.dim, dtype=torch.float16), 0
    for count, row in enumerate(_readable(describer.map(describer.pooled, mine, "Describing for whitening")), 1):
        descriptors[count - 1] = row
    descriptors = distributed.concatenate_on_first(descriptors[:count])
    if distributed.is_first():
        progress.say(f"Whitening {len(descriptors):,} descriptors to {dim:,} values.")
        dim = whitened_dim(replace(config.whitening, dim=dim), *descriptors.shape)  # some may have been unreadable
        model.whitening = fit_whitening(descriptors, dim)
    else:
        model.whitening = Whitening(torch.empty(model.head.dim), torch.empty(dim, model.head.dim))
    distributed.broadcast(model.whitening.buffers())


def _start_netvlad(model: Model, head: NetVLADHead, photos: Sequence[Path], config: Config, runtime: Runtime) -> None:
    import faiss

    def local_features(views: list[Tensor]) -> Tensor:
        features = describer.features(views[0])
        if isinstance(head, AttendedHead):
            return head.patches(features)
        return reference.local_vectors(features.map, config.model.pools)

    describer = Describer(model, runtime)
    image = replace(model.image, sizes=(median_low(model.image.sizes),))
    if isinstance(head, AttendedHead):
        image = _halved(image)
    outputs = _readable(describer.map(local_features, photos, "Sampling local features", image))
    generator, each = torch.Generator().manual_seed(config.seed), -(-_KMEANS_VECTORS // len(photos))
    vectors = torch.cat([rows[torch.randperm(len(rows), generator=generator)[:each]] for rows in outputs])
    if isinstance(head, AttendedHead):
        head.start_projection(vectors)
        vectors = F.normalize(head.projection(vectors.to(model.device)), dim=1).detach().cpu()
    if len(vectors) < config.model.clusters:
        raise UserError(
            f"These photos give {len(vectors)} local features, too few for {config.model.clusters} clusters. "
            "Add photos, or lower model.clusters."
        )
    progress.say(f"Clustering {len(vectors):,} local features.")
    kmeans = faiss.Kmeans(
        vectors.shape[1],
        config.model.clusters,
        seed=config.seed,
        min_points_per_centroid=1,
        max_points_per_centroid=len(vectors),
    )
    kmeans.train(vectors.numpy())
    head.netvlad.start_from(torch.from_numpy(kmeans.centroids).to(model.device), config.init.alpha)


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
