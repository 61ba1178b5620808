"""A photo's local features, computed again by the store's model, and where each lies in the photo."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Transpose
from torch import Tensor

from landmark_retrieval.data.photos.reading import BadPhoto, Photo, PhotoLike, viewer_frame
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.models.backbones.backbone import Features

# Where each of Pillow's transpositions takes (x, y), measured from the centre.
_MOVES = {
    None: ((1, 0), (0, 1)),
    Transpose.FLIP_LEFT_RIGHT: ((-1, 0), (0, 1)),
    Transpose.FLIP_TOP_BOTTOM: ((1, 0), (0, -1)),
    Transpose.ROTATE_90: ((0, 1), (-1, 0)),
    Transpose.ROTATE_180: ((-1, 0), (0, -1)),
    Transpose.ROTATE_270: ((0, -1), (1, 0)),
    Transpose.TRANSPOSE: ((0, 1), (1, 0)),
    Transpose.TRANSVERSE: ((0, -1), (-1, 0)),
}


class LocalFeatures(NamedTuple):
    """N features of a map of `grid` cells, across and down.

    Attributes:
        cells: (N, 2): each one's centre on the map, as x and y.
        vectors: (N, D), of unit length.
        is_salient: (N,): whether the head counts on it, as it does not on sky or road.
        to_pixels: The (2, 3) affine map from there to pixels of the photo as a viewer shows it.
    """

    cells: np.ndarray
    vectors: np.ndarray
    is_salient: np.ndarray
    grid: tuple[int, int]
    to_pixels: np.ndarray

    def salient(self) -> "LocalFeatures":
        chosen = self.is_salient
        return self._replace(cells=self.cells[chosen], vectors=self.vectors[chosen], is_salient=chosen[chosen])

    def pixels(self, cells: np.ndarray) -> np.ndarray:
        return cells @ self.to_pixels[:, :2].T + self.to_pixels[:, 2]


def local_features(describer: Describer, photos: Sequence[PhotoLike], scale: float = 1) -> Iterator[LocalFeatures]:
    """At the model's largest size, times `scale`. A photo that cannot be read is an error."""
    model, network = describer.model, describer.network

    def cells(resolutions: list[Features]) -> Tensor:
        """(B, H, W, D + 1): each cell's vector, and 1 if it is salient."""
        features = resolutions[0].in_float32()
        vectors = F.normalize(network.head.matching_vectors(features), dim=2)
        marks = torch.zeros_like(vectors[..., 0]).scatter_(1, network.head.cells(features), 1)
        return torch.cat([vectors, marks[..., None]], dim=2).unflatten(1, features.map.shape[2:])

    image = replace(model.image, sizes=(max(16, round(scale * max(model.image.sizes))),))
    outputs = describer.map(partial(network.oriented, cells), photos, "Matching", image)
    for photo, output in zip(photos, outputs, strict=True):
        if isinstance(output, BadPhoto):
            raise output
        rows, (height, width) = output.value.flatten(0, 1).numpy(), output.value.shape[:2]
        centres = np.mgrid[:height, :width][::-1].reshape(2, -1).T.astype(np.float32) + 0.5
        given = photo if isinstance(photo, Photo) else Photo(photo)
        to_pixels = _to_pixels(given, (width, height), output.turns, model.views.as_stored)
        yield LocalFeatures(centres, rows[:, :-1], rows[:, -1] > 0, (width, height), to_pixels)


def _to_pixels(photo: Photo, grid: tuple[int, int], turns: int, ignores_exif: bool) -> np.ndarray:
    """Undoes the model's own `turns`, then its disregard of EXIF, then the crop to the photo's box."""
    size, transposition = viewer_frame(photo)
    turned = np.array(_MOVES[transposition if ignores_exif else None]) @ np.linalg.matrix_power(
        _MOVES[Transpose.ROTATE_90], turns
    )
    first, last = np.clip(photo.box or (0, 0, *size), 0, size * 2).reshape(2, 2)
    linear = (last - first)[:, None] * turned / grid
    return np.column_stack([linear, (first + last - linear @ grid) / 2])
