"""How well two photos' local features agree, in looks and in layout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from landmark_retrieval.data.photos.reading import BadPhoto, Photo, PhotoLike
from landmark_retrieval.inference.describer import Describer, Output
from landmark_retrieval.models.backbones.backbone import Features

_REACH, _SUPPORT = 2, 3
_KEPT_BYTES = 512e6


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """From 0 to 1, for (N, 2 + D) local features: row and column on the map, then a unit vector.

    Mutual nearest neighbours are matches. One counts, by its similarity, if `_SUPPORT` others lie within
    `_REACH` cells of it in both photos. Unlike one homography, that holds for buildings seen around a corner.
    """
    similarities = first[:, 2:] @ second[:, 2:].T
    nearest = similarities.argmax(axis=1)
    (mutual,) = np.nonzero(similarities.argmax(axis=0)[nearest] == np.arange(len(first)))
    places = np.hstack([first[mutual, :2], second[nearest[mutual], :2]]).T
    neighbours = (np.abs(places[:, :, None] - places[:, None]).max(axis=0) <= _REACH).sum(axis=1) - 1
    verified = mutual[neighbours >= _SUPPORT]
    return float(similarities[verified, nearest[verified]].clip(min=0).sum() / np.sqrt(similarities.size))


class Matcher:
    """Computes local features again from the photos, and keeps the latest files' for the next query."""

    def __init__(self, describer: Describer) -> None:
        self.describer = describer
        self._image = replace(describer.model.image, sizes=(max(describer.model.image.sizes),))
        self._kept: dict[Photo, np.ndarray] = {}

    def __call__(self, query: PhotoLike, photos: Sequence[Photo]) -> np.ndarray:
        """The query's agreement with each photo file. One that cannot be read is an error."""
        if sum(features.nbytes for features in self._kept.values()) > _KEPT_BYTES:
            self._kept.clear()
        new = [photo for photo in photos if photo not in self._kept]
        step = partial(self.describer.network.oriented, self._local)
        asked, *found = map(_array, self.describer.map(step, [query, *new], "Matching", self._image))
        self._kept.update(zip(new, found, strict=True))
        return np.array([agreement(asked, self._kept[photo]) for photo in photos], np.float32)

    def _local(self, resolutions: list[Features]) -> Tensor:
        head, features = self.describer.network.head, resolutions[0]
        cells, width = head.cells(features), features.map.shape[3]
        vectors = F.normalize(head.local_map(features).float().flatten(2).mT, dim=2)
        return torch.cat([torch.stack([cells // width, cells % width], dim=2), vectors], dim=2)


def _array(output: Output | BadPhoto) -> np.ndarray:
    if isinstance(output, BadPhoto):
        raise output
    return output.value.numpy()
