"""How well two photos' local features agree, in looks and in geometry."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from landmark_retrieval.data.photos.reading import Box, Photo, PhotoLike
from landmark_retrieval.inference.describer import Describer
from landmark_retrieval.ranking.local_features import LocalFeatures, local_features

_ZOOMS = 2 ** np.arange(-2, 2.1, 0.25, dtype=np.float32)
DETAIL_SCALE = 0.5
_DETAIL_ZOOMS = _ZOOMS[_ZOOMS < 1.5]
_ANCHORS = 64
_TOLERANCE = 0.1  # of a map's longer side
_STIFFNESS = 2  # holds the affine map near the zoom, where the matches lie on a line
# On landmarks, one pair of strangers in a hundred among the best results reaches these.
_LEAST_SCORE, _LEAST_MATCHES = 0.085, 8
_KEPT_BYTES = 512e6


class Agreement(NamedTuple):
    """What a query and a photo have in common. Pixels are those of each whole photo as a viewer shows it.

    Attributes:
        score: From 0 to 1, which is that of a photo with itself.
        points: (M, 4) verified matches, as x and y in the query and then in the photo. There are none unless more
            agree than would by chance.
        box: Where the query lies in the photo, if there are points.
    """

    score: float
    points: np.ndarray
    box: Box | None = None


def agreement(query: LocalFeatures, photo: LocalFeatures, zooms: np.ndarray = _ZOOMS) -> Agreement:
    """Mutual nearest neighbours are matches. Those that follow one affine map count, by their similarity."""
    similarities = query.vectors @ photo.vectors.T
    nearest = similarities.argmax(axis=1)
    (mutual,) = np.nonzero(similarities.argmax(axis=0)[nearest] == np.arange(len(nearest)))
    weights = similarities[mutual, nearest[mutual]].clip(min=0)
    here, there = query.cells[mutual], photo.cells[nearest[mutual]]
    affine, fits = _fit_affine(here, there, weights, zooms, _TOLERANCE * max(*query.grid, *photo.grid))
    score = float(weights[fits].sum() / np.sqrt(similarities.size))
    if score < _LEAST_SCORE or fits.sum() < _LEAST_MATCHES:
        return Agreement(score, np.empty((0, 4)))
    corners = np.array(list(product((0, query.grid[0]), (0, query.grid[1]), [1]))) @ affine
    corners = photo.pixels(corners.clip(0, photo.grid))
    points = np.hstack([query.pixels(here[fits]), photo.pixels(there[fits])])
    return Agreement(score, points, tuple(np.concatenate([corners.min(axis=0), corners.max(axis=0)]).round().tolist()))


def best_agreement(query: LocalFeatures, small: LocalFeatures, photo: LocalFeatures) -> Agreement:
    """The query as a view of the same scene, or, from its `small` features, as a detail anywhere in the photo."""
    both = agreement(query.salient(), photo.salient()), agreement(small, photo, _DETAIL_ZOOMS)
    return max(both, key=lambda each: (each.box is not None, each.score))


def _fit_affine(
    here: np.ndarray, there: np.ndarray, weights: np.ndarray, zooms: np.ndarray, tolerance: float
) -> tuple[np.ndarray, ...]:
    """The (3, 2) map from (M, 2) points `here`, with a column of ones, to `there`, and which of them follow it.

    Photos are upright, so each zoom about each of the best matches is tried, and nothing is left to chance.
    The one with the most support is then refined by least squares.
    """
    anchors = np.argsort(-weights, kind="stable")[:_ANCHORS]
    shifts = (there - zooms[:, None, None] * here) @ np.array([1, 1j], np.complex64)
    tolerances = tolerance * np.sqrt(zooms)
    close = np.abs(shifts[:, None] - shifts[:, anchors, None]) <= tolerances[:, None, None]
    zoom, anchor = np.unravel_index((close @ weights).argmax(), close.shape[:2])
    fits, rows = close[zoom, anchor], np.column_stack([here, np.ones(len(here))])
    prior = np.diag([_STIFFNESS, _STIFFNESS, 0])
    affine = np.linalg.solve(rows[fits].T @ rows[fits] + prior, rows[fits].T @ there[fits] + zooms[zoom] * prior[:, :2])
    return affine, np.linalg.norm(rows @ affine - there, axis=1) <= tolerances[zoom]


class Matcher:
    """Computes local features again from the photos, and keeps the latest files' for the next query."""

    def __init__(self, describer: Describer) -> None:
        self.describer = describer
        self._kept: dict[Photo, LocalFeatures] = {}

    def __call__(self, query: PhotoLike, photos: Sequence[Photo]) -> list[Agreement]:
        """The query's agreement with each photo file. One that cannot be read is an error."""
        if sum(features.vectors.nbytes for features in self._kept.values()) > _KEPT_BYTES:
            self._kept.clear()
        new = [photo for photo in photos if photo not in self._kept]
        (small,) = local_features(self.describer, [query], DETAIL_SCALE)
        asked, *found = local_features(self.describer, [query, *new])
        self._kept.update(zip(new, found, strict=True))
        return [best_agreement(asked, small, self._kept[photo]) for photo in photos]
