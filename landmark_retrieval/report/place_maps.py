"""Maps of a benchmark's hits and misses. The database's own photos draw the streets, so no tiles are fetched."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from landmark_retrieval.benchmarks.geography import Geography
from landmark_retrieval.data.coordinates import BETWEEN_ROUTES, to_degrees
from landmark_retrieval.data.neighbourhoods import stretches

_SIDE, _MARGIN = 600, 24  # in the picture's own units
_AREA_REACH, _MOST_AREAS = 30_000, 6  # metres: a city


class Mark(NamedTuple):
    """A query, by its index, and its place in the picture."""

    query: int
    x: int
    y: int


@dataclass(frozen=True)
class PlaceMap:
    """One picture. `dots` are the database, and `scale` is a bar's length and its label, where one holds."""

    title: str
    width: int
    height: int
    dots: list[list[int]]
    marks: list[Mark]
    scale: tuple[float, str] | None


def distance_in_words(distance: float, unit: str) -> str:
    if unit == "m":
        return f"{distance:.0f} m" if distance < 1000 else f"{distance / 1000:,.1f}".removesuffix(".0") + " km"
    return f"{distance:,.0f} {unit}" if distance < BETWEEN_ROUTES else "another route"


def place_maps(geography: Geography, database: Sequence[str], queries: Sequence[str]) -> Iterator[PlaceMap]:
    """One map or, where queries lie in several cities, an overview and a map of each of those with the most."""
    photos, asked, everyone = geography.of(database), geography.of(queries), np.arange(len(queries))
    if geography.unit == "frames":
        yield _drawn("Frames, from left to right", *_by_route(photos, asked), everyone, geography.unit)
        return
    areas = stretches(asked, _AREA_REACH)
    middles, counts = np.unique(areas, return_counts=True)
    if len(middles) > 1:
        is_flat = asked.shape[1] == 2
        overview = (photos, asked) if is_flat else (to_degrees(photos)[:, ::-1], to_degrees(asked)[:, ::-1])
        yield _drawn("All areas", *overview, everyone, "m" if is_flat else None)
    for middle in middles[np.argsort(-counts, kind="stable")[:_MOST_AREAS]]:
        centre, members = asked[middle], everyone[areas == middle]
        near = photos[np.linalg.norm(photos - centre, axis=1) <= 2 * _AREA_REACH]
        title = f"Around {_in_words(centre)}"
        yield _drawn(title, _east_north(near, centre), _east_north(asked[members], centre), members, "m")


def _by_route(photos: np.ndarray, asked: np.ndarray) -> list[np.ndarray]:
    """Each route on a line of its own."""
    both = np.concatenate([photos, asked])
    routes = np.unique(both[:, 1], return_inverse=True)[1]
    return np.split(np.c_[both[:, 0], -routes * max(1, np.ptp(both[:, 0])) / 20], [len(photos)])


def _in_words(point: np.ndarray) -> str:
    if len(point) == 2:
        return "easting {:.0f}, northing {:.0f}".format(*point)
    latitude, longitude = to_degrees(point[None])[0]
    return f"{abs(latitude):.2f}° {'NS'[int(latitude < 0)]}, {abs(longitude):.2f}° {'EW'[int(longitude < 0)]}"


def _east_north(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Metres from `centre`, on the plane that touches the Earth there."""
    if len(centre) == 2:
        return points - centre
    longitude = math.atan2(centre[1], centre[0])
    east = np.array([-math.sin(longitude), math.cos(longitude), 0])
    return (points - centre) @ np.c_[east, np.cross(centre / np.linalg.norm(centre), east)]


def _drawn(title: str, photos: np.ndarray, asked: np.ndarray, members: np.ndarray, unit: str | None) -> PlaceMap:
    """Fitted to the queries, with north up."""
    extent = np.ptp(asked, axis=0)
    span = extent.max() or 100.0
    zoom = (_SIDE - 2 * _MARGIN) / span
    size = np.array([_SIDE, round(zoom * extent[1]) + 3 * _MARGIN])  # the last margin is the scale's

    def placed(points: np.ndarray) -> np.ndarray:
        from_middle = (points - asked.min(axis=0) - extent / 2) * (zoom, -zoom)
        return np.rint(from_middle + (size - (0, _MARGIN)) / 2).astype(int)

    dots = placed(photos)
    dots = np.unique(dots[((dots >= 0) & (dots <= size)).all(axis=1)] // 2 * 2, axis=0)
    marks = [Mark(*mark) for mark in np.c_[members, placed(asked)].tolist()]
    bar = 10 ** math.floor(math.log10(max(span / 2, 1)))
    scale = (round(bar * zoom, 1), distance_in_words(bar, unit)) if unit and bar < span else None
    return PlaceMap(title, _SIDE, int(size[1]), dots.tolist(), marks, scale)
