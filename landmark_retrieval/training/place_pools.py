"""Pools from positions. Each round cuts the map into places anew, and those serve as its classes."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from landmark_retrieval.config import Config, ImageConfig
from landmark_retrieval.data.coordinates import USUAL_RADIUS
from landmark_retrieval.data.photos.reading import read_views
from landmark_retrieval.data.positions import PositionedSet
from landmark_retrieval.errors import UserError
from landmark_retrieval.training.pools import Pools
from landmark_retrieval.training.seeds import Stream

_NEAR_AND_FAR = {"m": (10.0, USUAL_RADIUS["m"]), "frames": (2.0, USUAL_RADIUS["frames"])}
_OFF_THE_MAP = 1e9
_AREAS = 4
_PART = 20  # queries; neighbouring photos succeed and fail together, so they are scored together
_PLACES_IN_A_ROW = 3
_SAME_DRIVE = 6  # how many times `far` from a query its own drive is looked for
_TRIES = 4  # for each place that a pool should have


class PlacePools(Pools):
    """In a pool, two photos of one place are at most `near` apart, and two of different places more than `far`."""

    data: PositionedSet
    measure = "validation_recall"
    may_face_away = True

    def __init__(self, data: PositionedSet, config: Config) -> None:
        self.data, self.config = data, config
        near, far = _NEAR_AND_FAR[data.unit]
        self.near = near if config.mining.near is None else config.mining.near
        self.far = far if config.mining.far is None else config.mining.far
        if self.near > self.far:
            raise UserError(f"mining.near ({self.near:g}) must not be more than mining.far ({self.far:g}).")
        self.validation, self.training_photos = self._split()
        self._points = data.points[self.training_photos]
        self._tree = KDTree(self._points)
        self._anchors = np.flatnonzero(_have_neighbours(self._points, self.near))
        self._drawn: dict[int, dict[int, int]] = {}  # the latest round: each photo's place

    def draw(self, round_number: int) -> np.ndarray:
        return np.array(list(self._places(round_number)), np.int64)

    def labels(self, photos: np.ndarray | list[int], round_number: int) -> np.ndarray:
        places = self._places(round_number)
        return np.array([places[photo] for photo in photos], np.int64)

    def scores(self, photos: np.ndarray, similarities: np.ndarray) -> list[float]:
        """Recall@1 within `far`, with every photo as a query against the rest.

        Any model finds the next frames of the same drive, and one that has learned to ignore weather does so less
        often. So the photos around a query are left out if, at a glance, they look more like it than its median match.
        """
        distances = cdist(*[self.data.points[photos]] * 2)
        np.fill_diagonal(distances, np.inf)
        right = distances <= self.far
        changes = cdist(*[[_glance(self.data.path(photo)) for photo in photos]] * 2, "cityblock")
        usual = np.ma.median(np.ma.array(changes, mask=~right), axis=1).filled(0)
        ignored = (distances <= _SAME_DRIVE * self.far) & (changes < usual[:, None])
        hits = right[np.arange(len(photos)), np.where(ignored, -np.inf, similarities).argmax(axis=1)]
        hits = hits[right.any(axis=1)]
        return [part.sum() / max(1, len(part)) for part in np.array_split(hits, max(1, len(hits) // _PART))]

    def caption(self, photo: int, anchor: int) -> str:
        if photo == anchor:
            return self.data.path(photo).name
        distance = np.linalg.norm(self.data.points[photo] - self.data.points[anchor])
        return f"{distance:,.0f} {self.data.unit} away" if distance < _OFF_THE_MAP else "on another route"

    def require_pairs(self) -> None:
        if not len(self._anchors):
            raise UserError(
                f"No two photos were taken within {self.near:g} {self.data.unit} of each other, so none can be a "
                "positive. Add photos, or raise mining.near and mining.far."
            )
        if not any(any(self._places(number).values()) for number in range(_TRIES)):
            raise UserError(
                f"Training needs two places or more that are over {self.far:g} {self.data.unit} apart, and these "
                "photos have one. Add photos of other places, or lower mining.near and mining.far."
            )

    def summary(self) -> str:
        text = (
            f"The data has {len(self.data):,} photos with positions. Positives lie within {self.near:g} "
            f"{self.data.unit}, and negatives beyond {self.far:g} {self.data.unit}."
        )
        if held_out := len(self.validation):
            between = len(self.data) - held_out - len(self.training_photos)
            return f"{text} {held_out:,} photos are held out for validation, and {between:,} near them are left out."
        return f"{text} There are too few places to hold any out." if self.config.validation.classes else text

    def record(self) -> dict[str, Any]:
        """No coordinates: a model may be published."""
        counts = {"photos": len(self.training_photos), "held_out": len(self.validation)}
        positions = {"near": self.near, "far": self.far, "unit": self.data.unit, **counts}
        return {"excluded": [], "overlap_removed": False, "held_out": [], "classes": [], "positions": positions}

    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        """Areas around a few random photos validate. What trains is well clear: a street is seen from afar."""
        points, everything = self.data.points, np.arange(len(self.data))
        each = min(self.config.validation.classes * self.config.validation.photos, len(points) // 5) // _AREAS
        if each * _AREAS < _PART:
            return everything[:0], everything
        rng, left, areas = np.random.default_rng([self.config.seed, Stream.SPLIT]), everything, []
        for _ in range(_AREAS):
            distances = np.linalg.norm(points[left] - points[rng.choice(left)], axis=1)
            nearest = np.argsort(distances, kind="stable")[:each]
            areas.append(left[nearest])
            left = np.delete(left, nearest)
        validation = np.concatenate(areas)
        held_out = KDTree(np.unique(points[validation], axis=0))
        training = left[held_out.query(points[left], distance_upper_bound=4 * self.far)[0] > 2 * self.far]
        if 2 * len(training) < len(points) or _have_neighbours(points[validation], self.far).sum() < _PART:
            return everything[:0], everything
        return validation, training

    def _places(self, round_number: int) -> dict[int, int]:
        if round_number not in self._drawn:
            places = self._cut(np.random.default_rng([self.config.seed, Stream.POOL, round_number]))
            photos = [self.training_photos[place].tolist() for place in places]
            self._drawn = {round_number: {photo: label for label, own in enumerate(photos) for photo in own}}
        return self._drawn[round_number]

    def _cut(self, rng: np.random.Generator) -> list[list[int]]:
        """Places come a few in a row: in a large city, random ones would never give a negative just down the street."""
        wanted, points = self.config.mining.classes, self._points
        places: list[list[int]] = []
        taken = np.zeros(0, np.int64)
        for anchor in rng.choice(self._anchors, min(_TRIES * wanted, len(self._anchors)), replace=False):
            around = rng.permutation(self._tree.query_ball_point(points[anchor], 3 * self.far, return_sorted=True))
            around = np.append(anchor, around[around != anchor])
            nearby = taken[np.linalg.norm(points[taken] - points[anchor], axis=1) <= 5 * self.far]
            free = self._clear_of(around, nearby)
            for _ in range(_PLACES_IN_A_ROW):
                if not len(free) or len(places) == wanted:
                    break
                if len(place := self._place(free)) > 1:
                    places.append(place)
                    taken, free = np.append(taken, place), self._clear_of(free, place)
                else:
                    free = free[1:]
            if len(places) == wanted:
                break
        return [places[index] for index in rng.permutation(len(places))]

    def _place(self, candidates: np.ndarray) -> list[int]:
        """The first candidate, then each next one that is near all those taken."""
        place: list[int] = []
        while len(candidates) and len(place) < self.config.mining.photos:
            first, rest = candidates[0], candidates[1:]
            place.append(first)
            candidates = rest[np.linalg.norm(self._points[rest] - self._points[first], axis=1) <= self.near]
        return place

    def _clear_of(self, candidates: np.ndarray, others: np.ndarray | list[int]) -> np.ndarray:
        return candidates[(cdist(self._points[candidates], self._points[others]) > self.far).all(axis=1)]


def _have_neighbours(points: np.ndarray, radius: float) -> np.ndarray:
    """Repeated points are set aside first: a k-d tree cannot split them, and would compare them all."""
    distinct, index, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    return ((counts > 1) | (KDTree(distinct).query(distinct, k=2)[0][:, 1] <= radius))[index]


def _glance(photo: Path) -> np.ndarray:
    """Light and colour, which a drive's frames share, in 4 × 4 cells: too few to tell one place from the next."""
    return read_views(photo, ImageConfig((16,))).pixels[0].reshape(4, 4, 4, 4, 3).mean(axis=(1, 3)).ravel()
