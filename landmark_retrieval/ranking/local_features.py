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
        to_pixels: The (2, 3) affine map from there to pixels of the photo as a viewer shows it.
    """

    cells: np.ndarray
    vectors: np.ndarray
    grid: tuple[int, int]
    to_pixels: np.ndarray

    def pixels(self, cells: np.ndarray) -> np.ndarray:
        return cells @ self.to_pixels[:, :2].T + self.to_pixels[:, 2]


def local_features(describer: Describer, photos: Sequence[PhotoLike]) -> Iterator[LocalFeatures]:
    """At the model's largest size. A photo that cannot be read is an error."""
    model, network = describer.model, describer.network

    def rows(resolutions: list[Features]) -> Tensor:
        """(B, N, 4 + D): the map's width and height, the cell's column and row, and its vector."""
        features = resolutions[0]
        vectors, cells = network.head.local_map(features).flatten(2).mT, network.head.cells(features)
        height, width = features.map.shape[2:]
        places = torch.full_like(cells, width), torch.full_like(cells, height), cells % width, cells // width
        return torch.cat([torch.stack(places, dim=2), F.normalize(vectors.float(), dim=2)], dim=2)

    image = replace(model.image, sizes=(max(model.image.sizes),))
    for photo, output in zip(
        photos, describer.map(partial(network.oriented, rows), photos, "Matching", image), strict=True
    ):
        if isinstance(output, BadPhoto):
            raise output
        values = output.value.numpy()
        grid = int(values[0, 0]), int(values[0, 1])
        to_pixels = _to_pixels(
            photo if isinstance(photo, Photo) else Photo(photo), grid, output.turns, model.views.as_stored
        )
        yield LocalFeatures(values[:, 2:4] + 0.5, values[:, 4:], grid, to_pixels)


def _to_pixels(photo: Photo, grid: tuple[int, int], turns: int, ignores_exif: bool) -> np.ndarray:
    """Undoes the model's own `turns`, then its disregard of EXIF, then the crop to the photo's box."""
    size, transposition = viewer_frame(photo)
    turned = np.array(_MOVES[transposition if ignores_exif else None]) @ np.linalg.matrix_power(
        _MOVES[Transpose.ROTATE_90], turns
    )
    first, last = np.clip(photo.box or (0, 0, *size), 0, size * 2).reshape(2, 2)
    linear = (last - first)[:, None] * turned / grid
    return np.column_stack([linear, (first + last - linear @ grid) / 2])
