"""Fine-tuning that forgets less: pools also hold close-ups of the training photos, as classes of their own.

Labels teach a model to ignore what does not tell them apart, such as sky, plants and people, and it then fails on
photos of just those. Matching overlapping close-ups of any part of a photo keeps that skill, and needs no label.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from landmark_retrieval.config import Config, ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto, read_views
from landmark_retrieval.files import written_aside
from landmark_retrieval.training.pools import Pools
from landmark_retrieval.training.seeds import Stream
from landmark_retrieval.training.training_data import Photos

_VIEWS = 3
_POOLS = 4  # there are this many times as many close-ups as one pool takes
_SIDE = 512


class _WithCloseUps:
    """The data's photos, and after them the views of each close-up."""

    def __init__(self, data: Photos, folder: Path, count: int) -> None:
        self._data, self._folder, self._count = data, folder, count

    def __len__(self) -> int:
        return len(self._data) + _VIEWS * self._count

    def path(self, photo: int) -> Path:
        view = photo - len(self._data)
        return self._data.path(photo) if view < 0 else self._folder / f"{view}.jpg"


class RehearsingPools(Pools):
    """`pools`, with `mining.close_ups` more classes in each pool. Their photos are made in `folder`."""

    def __init__(self, pools: Pools, config: Config, folder: Path) -> None:
        self._pools, self._config, self._count = pools, config, _POOLS * config.mining.close_ups
        self._first_label = pools.classes or config.mining.classes
        self.data = _WithCloseUps(pools.data, folder, self._count)
        self.validation, self.training_photos = pools.validation, pools.training_photos
        self.measure, self.may_face_away = pools.measure, pools.may_face_away
        self.classes = pools.classes and pools.classes + self._count

    @property
    def given(self) -> int:
        return self._pools.given

    def prepare(self) -> None:
        """Write the close-ups that are missing. They follow from the seed."""
        for number in range(self._count):
            paths = [self.data.path(photo) for photo in self._views(number)]
            if not all(map(Path.exists, paths)):
                rng = np.random.default_rng([self._config.seed, Stream.CLOSE_UPS, 0, number])
                photo = self._some_photo(rng)
                corner = rng.uniform(0, 0.55, 2)
                for path in paths:
                    with written_aside(path) as aside:
                        _close_up(photo, corner, rng).save(aside, "JPEG", quality=95)

    def draw(self, round_number: int) -> np.ndarray:
        rng = np.random.default_rng([self._config.seed, Stream.CLOSE_UPS, 1, round_number])
        own = self._pools.draw(round_number)
        classes = np.split(own, np.flatnonzero(np.diff(self._pools.labels(own, round_number))) + 1)
        classes += map(self._views, rng.choice(self._count, self._config.mining.close_ups, replace=False))
        return np.concatenate([classes[index] for index in rng.permutation(len(classes))])

    def labels(self, photos: np.ndarray | list[int], round_number: int) -> np.ndarray:
        photos = np.asarray(photos)
        labels, is_own = self._first_label + (photos - self.given) // _VIEWS, photos < self.given
        labels[is_own] = self._pools.labels(photos[is_own], round_number)
        return labels

    def scores(self, photos: np.ndarray, similarities: np.ndarray) -> list[float]:
        return self._pools.scores(photos, similarities)

    def caption(self, photo: int, anchor: int) -> str:
        if photo >= self.given:
            return "a close-up"
        return self._pools.caption(photo, anchor if anchor < self.given else photo)

    def require_pairs(self) -> None:
        self._pools.require_pairs()

    def summary(self) -> str:
        return self._pools.summary()

    def record(self) -> dict[str, Any]:
        return self._pools.record()

    def _views(self, number: int) -> np.ndarray:
        return self.given + _VIEWS * number + np.arange(_VIEWS)

    def _some_photo(self, rng: np.random.Generator) -> Image.Image:
        """Photos that cannot be read are passed over, unless ten in a row are such."""
        *tries, last = map(self.data.path, rng.choice(self.training_photos, 10))
        for path in tries:
            try:
                return _read(path)
            except BadPhoto:
                continue
        return _read(last)


def _read(path: Path) -> Image.Image:
    return Image.fromarray(read_views(path, ImageConfig((_SIDE,))).pixels[0])


def _close_up(photo: Image.Image, corner: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """About a quarter of the photo's width and height, slightly turned. Those from one `corner` overlap."""
    left, top = _SIDE * (corner + rng.uniform(0, 0.15, 2))
    side = _SIDE * rng.uniform(0.22, 0.3)
    turned = photo.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR, center=(left + side / 2, top + side / 2))
    return turned.crop((left, top, left + side, top + side))
