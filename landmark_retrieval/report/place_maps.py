"""Maps of a benchmark's hits and misses. The database's own photos draw the streets, so no tiles are fetched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from landmark_retrieval.benchmarks.geography import Geography
from landmark_retrieval.data.coordinates import BETWEEN_ROUTES, to_degrees
from landmark_retrieval.data.neighbourhoods import stretches

_OVERVIEW, _CLOSE_UP, _MARGIN = (600, 400), (390, 260), 28  # in the pictures' own units
_MOST_CLOSE_UPS = 6
_STREET, _CITY, _COUNTRY = 300, 30_000, 500_000  # metres


@dataclass(frozen=True)
class PlaceMap:
    """One picture.

    Attributes:
        dots: The x and y of the database's photos.
        marks: Each query's index, x and y.
        scale: A bar's length and its label, unless the map is in degrees.
    """

    size: tuple[int, int]
    dots: list[list[int]]
    marks: list[list[int]]
    scale: tuple[float, str] | None


def distance_in_words(distance: float, unit: str) -> str:
    if unit == "m":
        return f"{distance:.0f} m" if distance < 1000 else f"{distance / 1000:,.1f}".removesuffix(".0") + " km"
    if distance >= BETWEEN_ROUTES:
        return "another route"
    return "1 frame" if distance == 1 else f"{distance:,.0f} frames"


def place_maps(geography: Geography, database: Sequence[str], queries: Sequence[str]) -> list[PlaceMap]:
    """An overview, in which a street's marks may hide each other, then close-ups of the areas with most queries."""
    photos, asked, everyone = geography.of(database), geography.of(queries), np.argsort(queries)
    if geography.unit == "frames":
        return [_drawn(_OVERVIEW, *_by_route(photos, asked), everyone, "frames")]
    extent = np.ptp(asked, axis=0).max()
    if extent > _COUNTRY and asked.shape[1] == 3:
        maps = [_drawn(_OVERVIEW, to_degrees(photos)[:, ::-1], to_degrees(asked)[:, ::-1], everyone, None)]
    else:
        maps = [_drawn(_OVERVIEW, *_flat(asked.mean(axis=0), photos, asked), everyone, "m")]
    areas = stretches(asked, np.clip(extent / 8, _STREET, _CITY))
    middles, counts = np.unique(areas, return_counts=True)
    for middle in middles[np.argsort(-counts, kind="stable")[:_MOST_CLOSE_UPS]] if len(middles) > 1 else ():
        maps.append(_drawn(_CLOSE_UP, *_flat(asked[middle], photos, asked), everyone[areas[everyone] == middle], "m"))
    return maps


def _by_route(photos: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each route on a line of its own."""
    frames, routes = np.concatenate([photos, asked]).T
    lines = np.c_[frames, -np.unique(routes, return_inverse=True)[1] * max(1, np.ptp(frames)) / 20]
    return lines[: len(photos)], lines[len(photos) :]


def _flat(centre: np.ndarray, photos: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Metres east and north, on the plane that touches the Earth at `centre`."""
    if len(centre) == 2:
        return photos, asked
    longitude = math.atan2(centre[1], centre[0])
    east = np.array([-math.sin(longitude), math.cos(longitude), 0])
    axes = np.c_[east, np.cross(centre / np.linalg.norm(centre), east)]
    return photos[photos @ centre > 0] @ axes, asked @ axes  # the far side of the Earth would show through


def _drawn(
    size: tuple[int, int], photos: np.ndarray, asked: np.ndarray, shown: np.ndarray, unit: str | None
) -> PlaceMap:
    """Fitted to the queries that are `shown`, with north up."""
    asked = asked[shown]
    extent = np.ptp(asked, axis=0)
    zoom = 1 / ((extent / np.subtract(size, 2 * _MARGIN)).max() or 0.5)

    def placed(points: np.ndarray) -> np.ndarray:
        return np.rint((points - asked.min(axis=0) - extent / 2) * (zoom, -zoom) + np.divide(size, 2)).astype(int)

    dots = placed(photos)
    dots = np.unique(dots[((dots >= 0) & (dots <= size)).all(axis=1)] // 2 * 2, axis=0)
    bar = 10 ** math.floor(math.log10(size[0] / 2 / zoom))
    scale = (round(bar * zoom, 1), distance_in_words(bar, unit)) if unit and bar >= 1 else None
    return PlaceMap(size, dots.tolist(), np.c_[shown, placed(asked)].tolist(), scale)
