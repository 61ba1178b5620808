"""Databases of many shapes with their queries, half of whose places the database lacks."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from eval.harness import DATA
from eval.inputs.generated_stores import unit

RADIUS, SURE = 25, 0.9
CLASSES = sorted(folder.name for folder in (DATA / "landmarks").glob("*/"))
# Half of the classes are kept from the fit. They include the six that `train` holds out.
UNTRAINED = [
    *("aix_pavillon_noir", "lincoln_memorial", "marseille_cma_cgm", "marseille_velodrome", "nice_negresco"),
    "piazza_san_marco",
]
HELD_OUT = sorted(UNTRAINED + [name for name in CLASSES if name not in UNTRAINED][::2][1:12])


class Photos(NamedTuple):
    """Descriptors, each one's place (a class, a scene or a street), and for streets its position in metres."""

    descriptors: np.ndarray
    places: np.ndarray
    positions: np.ndarray | None = None
    paths: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Photos":
        return Photos(*(None if column is None else column[rows] for column in self))


class Trial(NamedTuple):
    database: Photos
    queries: Photos

    def are_right(self, query: int, rows: np.ndarray) -> np.ndarray:
        if self.database.positions is None:
            return self.database.places[rows] == self.queries.places[query]
        return np.linalg.norm(self.database.positions[rows] - self.queries.positions[query], axis=-1) <= RADIUS


def read_positions(table: Path) -> dict[Path, tuple[float, float]]:
    with table.open() as file:
        return {
            table.parent / row["path"]: (float(row["easting"]), float(row["northing"])) for row in csv.DictReader(file)
        }


def streets(positions: np.ndarray) -> np.ndarray:
    """Photos share a street if steps of twice the radius lead from one to the other, so no query has two."""
    tree = KDTree(positions)
    return connected_components(tree.sparse_distance_matrix(tree, 2 * RADIUS), directed=False)[1]


def draw(photos: Photos, sizes: list[int], queries: int, rng: np.random.Generator) -> Trial:
    """A database with up to `sizes` photos of as many places. Half of the queries are their other photos."""
    order = rng.permutation(np.unique(photos.places))
    members = [rng.permutation(np.flatnonzero(photos.places == place)) for place in order]
    parts = [np.split(rows, [min(size, len(rows) * 4 // 5)]) for rows, size in zip(members, sizes, strict=False)]
    database, present = (np.concatenate(each) for each in zip(*parts, strict=True))
    if photos.positions is not None:
        present = present[KDTree(photos.positions[database]).query(photos.positions[present])[0] <= RADIUS]
    absent = np.concatenate(members[len(sizes) :])
    count = min(queries // 2, len(present), len(absent))
    asked = np.concatenate([rng.choice(rows, count, replace=False) for rows in (present, absent)])
    return Trial(photos.take(database), photos.take(asked))


def with_repeats(trial: Trial, rng: np.random.Generator) -> Trial:
    """Each photo up to twelve times, moved a little towards others, as edited copies and video frames are."""
    photos = trial.database.descriptors
    database = trial.database.take(np.repeat(np.arange(len(photos)), rng.integers(1, 13, len(photos))))
    drift = np.subtract(*photos[rng.integers(len(photos), size=(2, len(database.places)))])
    return trial._replace(database=database._replace(descriptors=unit(database.descriptors + 0.12 * drift)))


def landmark_trials(photos: Photos, rng: np.random.Generator) -> Iterator[Trial]:
    """Many photos a place, few, a single place, twenty photos, uneven places, a handful, and repeats."""
    most = len(set(photos.places)) * 3 // 4
    for size in 10, 24:
        yield draw(photos, [size] * rng.integers(3, most + 1), 60, rng)
        yield draw(photos, list(rng.integers(1, 5, most)), 50, rng)
        yield draw(photos, [size], 20, rng)
        places = rng.integers(2, most + 1)
        yield draw(photos, [20 // places] * places, 30, rng)
    yield draw(photos, list(rng.choice([1, 2, 5, 24], most)), 50, rng)
    yield draw(photos, list(rng.integers(1, 3, rng.integers(3, 6))), 20, rng)
    yield with_repeats(draw(photos, list(rng.choice([1, 3, 10], most)), 30, rng), rng)


def street_trials(photos: Photos, rng: np.random.Generator) -> Iterator[Trial]:
    """Sparse streets, dense ones, and twenty photos."""
    half = len(set(photos.places)) // 2
    for size in 15, 60:
        yield draw(photos, [size] * rng.integers(3, half + 1), 60, rng)
    places = rng.integers(1, half + 1)
    yield draw(photos, [20 // places] * places, 30, rng)


def generated_trial(rng: np.random.Generator) -> Trial:
    """Far more places than the real photos show. A descriptor is a kind of place, plus the place, plus a view."""
    each, dim = rng.choice([1, 2, 5, 20, 100]), rng.choice([64, 256])
    count = max(10, rng.choice([100, 1000, 10_000]) // each)
    kinds, own = (unit(rng.standard_normal((rows, dim), np.float32)) for rows in (1 + count // 5, count + 20))
    centres = unit(own + rng.uniform(0, 1) * kinds[rng.integers(len(kinds), size=len(own))])
    places = np.concatenate([np.repeat(np.arange(count), each), rng.integers(count, size=20), count + np.arange(20)])
    views = unit(rng.standard_normal((len(places), dim), np.float32)) * rng.uniform(0.7, 1.4, (len(places), 1))
    photos = Photos(np.float32(unit(centres[places] + rng.uniform(0.5, 1.3) * views)), places)
    return Trial(photos.take(np.s_[:-40]), photos.take(np.s_[-40:]))


def generated_streets(rng: np.random.Generator, count: int = 16, dim: int = 256) -> Photos:
    """Streets that are each driven twice. They stand in for real ones, on which no shipped weights may be fitted.

    A descriptor is the sum of what is near, which soon passes; what is far; the kind of scenery, which other streets
    share; the drive's weather and camera; and noise.
    """

    def passing(metres: np.ndarray, reach: float, directions: np.ndarray) -> np.ndarray:
        nearness = np.exp(-np.abs(metres[:, None] - metres) / reach) + 1e-6 * np.eye(len(metres))
        return unit(np.linalg.cholesky(nearness) @ rng.standard_normal((len(metres), len(directions))) @ directions)

    sceneries, weathers, anything = rng.standard_normal((12, dim)), rng.standard_normal((6, dim)), np.eye(dim)
    weights, reach = rng.uniform((0.5, 0.6, 0.4, 0.5, 0.5), (0.9, 1.1, 0.9, 1, 1.1)), rng.uniform(25, 70)
    parts = []
    for street, frames in enumerate(rng.integers(20, 120, count)):
        metres = rng.uniform(0, frames * rng.uniform(3, 8), frames)
        drives = unit(rng.standard_normal((2, len(weathers))) @ weathers)[rng.integers(2, size=frames)]
        noise = unit(rng.standard_normal((frames, dim))) * rng.uniform(0.6, 1.4, (frames, 1))
        seen = passing(metres, reach, anything), passing(metres, 150, anything), passing(metres, 80, sceneries)
        descriptors = np.float32(unit(np.tensordot(weights, [*seen, drives, noise], 1)))
        positions = np.column_stack([metres + rng.normal(0, 10, frames), np.full(frames, 1000 * street)])
        parts.append((descriptors, np.full(frames, street), positions))
    return Photos(*map(np.concatenate, zip(*parts, strict=True)))


def compact(descriptors: np.ndarray) -> np.ndarray:
    """No more values than photos, with the same cosines. The main directions come last."""
    variances, directions = np.linalg.eigh(descriptors @ descriptors.T)
    return np.ascontiguousarray(directions * np.sqrt(variances.clip(min=0)))


def sure_answers(confidences: np.ndarray, right: np.ndarray) -> dict[str, float]:
    """Counts of best results."""
    sure = confidences >= SURE
    return {
        "queries": len(right),
        "right": int(right.sum()),
        "sure": int(sure.sum()),
        "sure_and_right": int(right[sure].sum()),
        "mean_confidence": round(float(confidences.mean()), 4),
    }
