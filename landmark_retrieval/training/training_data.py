"""Reading what `train` is given, as classes or as positions. Where it could be either, the user is told, or asked."""

from pathlib import Path
from typing import Protocol

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.config import TrainConfig
from landmark_retrieval.data import gldv2_training
from landmark_retrieval.data.coordinates import in_one_frame
from landmark_retrieval.data.geotags import read_geotags
from landmark_retrieval.data.labelled import LabelledSet, read_labelled
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.data.position_tables import position_columns
from landmark_retrieval.data.positions import PositionedSet, has_positions, read_positions
from landmark_retrieval.errors import UserError, some

TrainingSet = LabelledSet | PositionedSet

_SAMPLED_CLASSES, _SAMPLED_PHOTOS = 12, 8
_WIDEST_CLASS = 1000  # metres from its middle, for half of its photos


class Photos(Protocol):
    """All that reading and caching need of the data."""

    def __len__(self) -> int: ...

    def path(self, photo: int) -> Path: ...


def read_training_data(
    data: Path, config: TrainConfig, *, clean: bool, exclude: Path | None, far: float | None = None
) -> TrainingSet:
    data = Path(as_on_disk(data))
    if config.labels == "positions" or (config.labels == "auto" and has_positions(data)):
        if exclude:
            raise UserError(f"--exclude lists classes, and {data} is read as positions. Leave those photos out of it.")
        try:
            return read_positions(data, far)
        except UserError as error:
            if tables := sorted(map(str, data.glob("*.csv"))):
                raise UserError(f"{error} If the labels are in {some(tables)}, give that file.") from error
            if config.labels == "auto":
                raise UserError(f"{data} has no classes, so it was read as positions. {error}") from error
            if data.exists() and not has_positions(data):
                raise UserError(f"{error} To train on its classes, add --train.labels classes.") from error
            raise
    photos = read_labelled(data, clean=clean, exclude=exclude)
    if config.labels == "auto" and _has_positions_too(data, photos):
        progress.say(f"{data} has both classes and positions. Taking the classes; --train.labels chooses.")
    return photos


def _has_positions_too(data: Path, photos: LabelledSet) -> bool:
    """Folders whose photos lie far apart are days or trips. They are refused: as classes they teach nonsense."""
    if not data.is_dir():
        return position_columns(data) is not None
    if gldv2_training.is_root(data):
        return False
    classes = _evenly(np.arange(len(photos.classes)), _SAMPLED_CLASSES)
    sample = np.concatenate([_evenly(photos.members(label), _SAMPLED_PHOTOS) for label in classes])
    names = [photos.path(photo).relative_to(photos.root).as_posix() for photo in sample]
    geotags = read_geotags(data, photos.root, names)
    known = np.isfinite(geotags.values).all(axis=1) & geotags.values.any(axis=1)
    if known.mean() < 0.5:
        return False
    (points,), labels = in_one_frame([geotags.only(known)]), photos.labels[sample[known]]
    folders = (points[labels == label] for label in np.unique(labels))
    spread = np.median([np.median(np.linalg.norm(own - np.median(own, axis=0), axis=1)) for own in folders])
    if spread > _WIDEST_CLASS:
        raise UserError(
            f"The photos in each folder of {data} were taken kilometres apart, so the folders may not be classes. "
            "Say what to train on: --train.labels positions for the photos' GPS, or --train.labels classes."
        )
    return True


def _evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items[:: -(-len(items) // most)]
