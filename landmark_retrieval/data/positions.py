"""Photos with a position each, from a CSV file, from their names or from their GPS."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from landmark_retrieval import progress
from landmark_retrieval.data import gldv2_training
from landmark_retrieval.data.coordinates import USUAL_RADIUS, Coordinates, Unit, in_one_frame, require_finer_than
from landmark_retrieval.data.csv_files import column_names
from landmark_retrieval.data.geotags import named_position, read_frame_numbers, read_geotags
from landmark_retrieval.data.labelled import LABEL_COLUMN, PHOTO_COLUMN
from landmark_retrieval.data.packed_names import PackedNames, pack
from landmark_retrieval.data.photos.listing import list_photos, readable
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.data.position_tables import read_position_table
from landmark_retrieval.errors import UserError, some


class PositionedSet:
    """Photos sorted by name, and where each was taken.

    Attributes:
        root: The folder that the photos' names are relative to.
        points: `(photos, 2 or 3)` float64. The Euclidean distance between two is their distance in `unit`.
        fingerprint: A hash of the names and positions, which moving `root` leaves unchanged.
    """

    def __init__(self, root: Path, names: Sequence[str], points: np.ndarray, unit: Unit = "m") -> None:
        order = sorted(range(len(names)), key=names.__getitem__)
        self.root, self.unit = root, unit
        self.points = np.asarray(points, np.float64)[order]
        self.points.flags.writeable = False
        self._names = PackedNames(pack(names[index] for index in order))
        centimetres = np.rint(100 * self.points).astype("<i8")  # the last bits of a sine differ between machines
        self.fingerprint = hashlib.sha256(self._names.packed + centimetres.tobytes()).hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.points)

    def path(self, photo: int) -> Path:
        """Where a photo lies."""
        return self.root / self._names[photo]


def has_positions(data: Path) -> bool:
    """Whether photos are meant to be told by position: they have no classes, or are named @easting@northing@."""
    data = Path(as_on_disk(data))
    if data.is_file():
        return not set(column_names(data, [PHOTO_COLUMN])) & set(LABEL_COLUMN)
    if not data.is_dir() or gldv2_training.is_root(data) or not (names := list_photos(data, any_format=True)):
        return False
    folders = {name.partition("/")[0] for name in names if "/" in name}
    return len(folders) < 2 or 2 * sum(map(bool, map(named_position, names))) >= len(names)


def read_coordinates(data: Path, *, frames: bool = False) -> Coordinates:
    """The positions in a CSV file, or of the photos below a folder. With `frames`, their names give frame numbers."""
    data = Path(as_on_disk(data))
    if not data.exists():
        raise UserError(f"{data} does not exist. Give a CSV file of path and position, or a folder of photos.")
    if not data.is_dir():
        return read_position_table(data)
    if not (names := list_photos(data)):
        raise UserError(f"There are no photos in {data}.")
    return (read_frame_numbers if frames else read_geotags)(data, data, names)


def read_positions(data: Path, radius: float | None = None) -> PositionedSet:
    """Read training data. Photos that have no position, or are not on disk, are left out with a remark.

    They must be fine enough to tell what lies within `radius` metres, or the usual radius.
    """
    photos, unplaced = read_coordinates(data).located()
    if unplaced:
        progress.say(f"Leaving out {len(unplaced):,} photos without a position, or at 0, 0: {some(unplaced, 3)}.")
    require_finer_than(photos, radius or USUAL_RADIUS["m"])
    (points,) = in_one_frame([photos])
    names, folder = readable(photos.names), os.fspath(photos.root)
    present = {name for name in names if os.path.isfile(os.path.join(folder, name))}  # noqa: PTH113, PTH118
    absent = [repr(name) for name in names if name not in present]
    if not present:
        raise UserError(
            f"None of the photos in {data} exists: {some(absent, 3)}. Paths are relative to {photos.root.absolute()}."
        )
    if absent:
        progress.say(f"Leaving out {len(absent):,} listed photos that are not on disk: {some(absent, 3)}.")
    kept = np.array([name in present for name in photos.names])
    return PositionedSet(photos.root.absolute(), photos.only(kept).names, points[kept], photos.unit)
