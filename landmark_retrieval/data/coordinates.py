"""Coordinates as users give them, and their conversion to points whose plain distances are right anywhere on Earth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal, Self

import numpy as np

from landmark_retrieval.errors import UserError, some

Kind = Literal["degrees", "metres", "frames"]
Unit = Literal["m", "frames"]

_EQUATOR, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # WGS 84
_ZONE = re.compile(r"(?:UTM)?(?:ZONE)?0?([1-9]|[1-5][0-9]|60)(?:\.0)?(NORTH|SOUTH|[C-HJ-NP-X]|)")
_BAND_S = 3_540_000, 4_440_000  # the northings of 32° and 40° north
_METRES_A_DEGREE = 111_000
USUAL_RADIUS = {"m": 25.0, "frames": 10.0}
BETWEEN_ROUTES = 1e12  # frames


@dataclass(frozen=True)
class Coordinates:
    """Where the photos of one file or folder were taken.

    Attributes:
        source: That file or folder.
        names: The photos' paths, relative to `root`, in the source's order.
        values: `(N, 2)` latitude and longitude, easting and northing, or frame and 0. NaN where there are none.
        zones: `(N,)` text, which may be empty: the UTM zone of an easting, or the route of a frame.
    """

    source: Path
    root: Path
    names: list[str]
    kind: Kind
    values: np.ndarray
    zones: np.ndarray

    @property
    def unit(self) -> Unit:
        return "frames" if self.kind == "frames" else "m"

    def only(self, kept: np.ndarray) -> Self:
        """The photos that a mask keeps."""
        return replace(self, names=list(compress(self.names, kept)), values=self.values[kept], zones=self.zones[kept])

    def located(self) -> tuple[Self, list[str]]:
        """The photos that have a position, and the names of the rest. 0, 0 is what a camera writes without a fix."""
        known = np.isfinite(self.values).all(axis=1)
        # Sequences are shared as points on a line from 0, 0. There it is a position like any other.
        is_line = self.kind == "metres" and self.values[known].any(axis=0).sum() == 1
        if self.kind != "frames" and not is_line:
            known &= self.values.any(axis=1)
        if not known.any():
            raise UserError(
                f"No photo in {self.source} has a position other than 0, 0. Give photos with GPS in their EXIF, photos "
                "named @easting@northing@….jpg, or a CSV file of path,latitude,longitude or path,easting,northing."
            )
        return self.only(known), list(compress(self.names, ~known))


def in_one_frame(parts: Sequence[Coordinates]) -> list[np.ndarray]:
    """The points of photos that are all `located`. The distance between any two is in their `unit`.

    Eastings and northings of one zone stay as they are. Otherwise points are `(N, 3)`, from the Earth's centre:
    up to 10 km, the straight line between two is within a millimetre of the way along the ground.
    """
    for part in parts:
        _require_plausible(part)
    kinds, zones = {part.kind for part in parts}, np.unique(np.concatenate([part.zones for part in parts]))
    if kinds == {"frames"}:
        return [np.c_[part.values[:, 0], BETWEEN_ROUTES * zones.searchsorted(part.zones)] for part in parts]
    if "frames" in kinds:
        given = " and ".join(f"{part.source} has {part.kind}" for part in parts)
        raise UserError(f"Frames cannot be compared with positions: {given}. Give both in the same way.")
    if kinds == {"metres"} and _are_one_plane(parts, zones):
        return [part.values for part in parts]
    return [_from_degrees(part.values if part.kind == "degrees" else _utm_to_degrees(part)) for part in parts]


def _require_plausible(part: Coordinates) -> None:
    sizes = np.abs(part.values)
    if part.kind == "degrees" and (wrong := (sizes > (90, 360)).any(axis=1)).any():
        raise UserError(
            f"{_first(part, wrong)}, which is no latitude and longitude. If they are the other way round, swap the "
            "columns' names. If they are metres, name the columns easting and northing."
        )
    if part.kind == "metres":
        small = (sizes.min(axis=1) <= 90) & (sizes.max(axis=1) <= 360)
        suspect = small & (sizes % 1 > 0).any(axis=1)  # whole degrees are too coarse to be meant
        # A site's own grid runs on past 360. UTM starts at 100,000, and -9999, -9999 stands for no position.
        on_site = ~small & (sizes.max(axis=1) < 100_000) & (sizes[:, 0] != sizes[:, 1])
        if suspect.any() and 10 * on_site.sum() < small.sum():
            raise UserError(
                f"{_first(part, suspect)}, which looks like degrees, not metres. Give degrees in CSV columns named "
                "latitude and longitude. If these are metres on a small site, add 1000 to them all."
            )


def require_finer_than(part: Coordinates, radius: float) -> None:
    """Spreadsheets save numbers as they show them, and at two decimals a whole district is one place."""
    if part.kind != "degrees" or len(np.unique(part.values, axis=0)) > len(part.values) / 2:
        return
    for decimals in range(6):
        step = _METRES_A_DEGREE / 10**decimals
        if step > 2 * radius > 0 and np.allclose(part.values, part.values.round(decimals), rtol=0, atol=1e-9):
            raise UserError(
                f"The degrees in {part.source} are rounded to steps of {step:,.0f} m, so most photos share a position. "
                f"That cannot tell what lies within {radius:g} m. Save them with six decimals, or give a larger radius."
            )


def _first(part: Coordinates, marked: np.ndarray) -> str:
    row = marked.argmax()
    return f"{part.source} puts {part.names[row]!r} at {part.values[row, 0]:.12g}, {part.values[row, 1]:.12g}"


def _are_one_plane(parts: Sequence[Coordinates], zones: np.ndarray) -> bool:
    """Photos without a zone are taken to lie in that of the others. The letters of one hemisphere share a plane."""
    if len(zones[zones != ""]) < 2:
        return True
    numbers, hemispheres = np.concatenate([_parsed_zones(part) for part in parts]).T
    return len(set(numbers) - {0}) == 1 and len(set(hemispheres) - {0}) < 2


def _parsed_zones(part: Coordinates) -> np.ndarray:
    """`(N, 2)`: each photo's zone number, and 1 for north or -1 for south. Either is 0 if it is not given."""
    parsed = np.zeros((len(part.names), 2), int)
    for zone in np.unique(part.zones[part.zones != ""]).tolist():
        if not (match := _ZONE.fullmatch("".join(zone.upper().split()))):
            raise UserError(f"{part.source}: {zone!r} is not a UTM zone. Give a number and a letter, like 30U.")
        rows, letter = part.zones == zone, match[2]
        parsed[rows] = int(match[1]), 0 if not letter else -1 if letter == "SOUTH" or letter < "N" else 1
        if letter == "S":  # a band in the north, and also how many programs write "south"
            northings = part.values[rows, 1]
            parsed[rows, 1] = np.where((_BAND_S[0] < northings) & (northings < _BAND_S[1]), 1, -1)
    return parsed


def _utm_to_degrees(part: Coordinates) -> np.ndarray:
    import utm

    zones, degrees = _parsed_zones(part), np.empty_like(part.values)
    if unplaced := part.only(zones.prod(axis=1) == 0).names:
        raise UserError(
            f"{part.source} gives easting and northing without a whole UTM zone ({some(unplaced, 3)}), so they cannot "
            "be compared with degrees or with other zones. Add a column zone, like 30U, or give latitude and longitude."
        )
    for number, hemisphere in np.unique(zones, axis=0).tolist():
        rows = (zones == (number, hemisphere)).all(axis=1)
        try:
            degrees[rows] = np.transpose(utm.to_latlon(*part.values[rows].T, number, northern=hemisphere > 0))
        except utm.OutOfRangeError as error:
            raise UserError(f"{part.source}, zone {number}: {error}. Are the two columns swapped?") from error
    return degrees


def _from_degrees(degrees: np.ndarray) -> np.ndarray:
    latitude, longitude = np.radians(degrees).T
    normal = _EQUATOR / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    from_axis, along_axis = normal * np.cos(latitude), normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.c_[from_axis * np.cos(longitude), from_axis * np.sin(longitude), along_axis]


def to_degrees(points: np.ndarray) -> np.ndarray:
    """The `(N, 2)` latitudes and longitudes of `(N, 3)` points from the Earth's centre."""
    x, y, z = points.T
    return np.degrees(np.c_[np.arctan2(z, (1 - _ECCENTRICITY_SQUARED) * np.hypot(x, y)), np.arctan2(y, x)])
