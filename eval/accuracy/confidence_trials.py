"""Databases of many shapes with their queries, half of whose places the database lacks."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from eval.harness import DATA
from eval.inputs.generated_stores import unit
from landmark_retrieval import load, open_store
from landmark_retrieval.ranking.evidence import Background

RADIUS, SURE = 25, 0.9
_SAME_DRIVE, _WITH_GAPS = 0.2, 0.3
_ALWAYS_GIVEN = "descriptors", "places", "paths"
CLASSES = sorted(folder.name for folder in (DATA / "landmarks").glob("*/"))
# Half of the classes are kept from the fit. They include the six that `train` holds out.
UNTRAINED = [
    *("aix_pavillon_noir", "lincoln_memorial", "marseille_cma_cgm", "marseille_velodrome", "nice_negresco"),
    "piazza_san_marco",
]
HELD_OUT = sorted(UNTRAINED + [name for name in CLASSES if name not in UNTRAINED][::2][1:12])


@dataclass(frozen=True)
class Photos:
    """Descriptors, and each one's place: a class, a scene or a street. Streets have positions in metres.

    `groups` are the drives of a street's photos, or the landmarks that scenes were cut from.
    """

    descriptors: np.ndarray
    places: np.ndarray
    positions: np.ndarray | None = None
    paths: np.ndarray | None = None
    groups: np.ndarray | None = None
    token_dim: int = 0

    def take(self, rows: np.ndarray) -> "Photos":
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)})


class Trial(NamedTuple):
    database: Photos
    queries: Photos

    def are_right(self, query: int, rows: np.ndarray) -> np.ndarray:
        if self.database.positions is None:
            return self.database.places[rows] == self.queries.places[query]
        return np.linalg.norm(self.database.positions[rows] - self.queries.positions[query], axis=-1) <= RADIUS

    def searched(self) -> Iterator[tuple[int, np.ndarray, np.ndarray, Background]]:
        """Each query's number, all rows from the nearest on, their cosines, and what confidence compares with."""
        background = Background(self.database.descriptors, self.database.token_dim)
        for query, cosines in enumerate(self.queries.descriptors @ self.database.descriptors.T):
            rows = np.argsort(-cosines, kind="stable")
            yield query, rows, cosines[rows], background


def stored(*stores: Path) -> Photos:
    """The photos of one model's stores, with their folders as places."""
    opened, token_dim = [open_store(store) for store in stores], load(stores[0]).token_dim
    paths = np.array([(store.root / name).resolve() for store in opened for name in store.names])
    descriptors = np.vstack([store.descriptors[:] for store in opened])
    local, token = np.split(descriptors, [descriptors.shape[1] - token_dim], axis=1)
    folders = np.array([path.parent.name for path in paths])
    descriptors = np.hstack([compact(local), token]) if local.shape[1] > len(paths) else descriptors
    return Photos(descriptors, folders, paths=paths, token_dim=token_dim)


def read_positions(table: Path) -> dict[Path, tuple[float, float]]:
    with table.open() as file:
        return {
            (table.parent / row["path"]).resolve(): (float(row["easting"]), float(row["northing"]))
            for row in csv.DictReader(file)
        }


def streets(positions: np.ndarray, step: float = 2 * RADIUS) -> np.ndarray:
    """Photos share a street if such steps lead from one to the other. With twice the radius, no query has two."""
    tree = KDTree(positions)
    return connected_components(tree.sparse_distance_matrix(tree, step), directed=False)[1]


def draw(photos: Photos, sizes: list[int], queries: int, rng: np.random.Generator) -> Trial:
    """A database with up to `sizes` photos of as many places. Half of the queries are their other photos."""
    order = rng.permutation(np.unique(photos.places))
    members = [rng.permutation(np.flatnonzero(photos.places == place)) for place in order]
    parts = [np.split(rows, [min(size, len(rows) * 4 // 5)]) for rows, size in zip(members, sizes, strict=False)]
    database, present = (np.concatenate(each) for each in zip(*parts, strict=True))
    return _balanced(photos, database, present, np.concatenate(members[len(sizes) :]), queries, rng)


def _balanced(
    photos: Photos,
    database: np.ndarray,
    present: np.ndarray,
    absent: np.ndarray,
    queries: int,
    rng: np.random.Generator,
) -> Trial:
    count = min(queries // 2, len(present), len(absent))
    asked = np.concatenate([rng.choice(rows, count, replace=False) for rows in (present, absent)])
    return Trial(photos.take(database), photos.take(asked))


def with_repeats(trial: Trial, rng: np.random.Generator) -> Trial:
    """Each photo up to twelve times, moved a little towards others, as edited copies and video frames are."""
    photos = trial.database.descriptors
    database = trial.database.take(np.repeat(np.arange(len(photos)), rng.integers(1, 13, len(photos))))
    drift = np.subtract(*photos[rng.integers(len(photos), size=(2, len(database.places)))])
    return trial._replace(database=replace(database, descriptors=unit(database.descriptors + 0.12 * drift)))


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


def crowded_trials(landmarks: Photos, scenes: Photos, rng: np.random.Generator) -> Iterator[Trial]:
    """A few landmarks among several hundred scenes, which are cut from other landmarks."""
    for size in 3, 24:
        chosen = rng.permutation(np.unique(landmarks.places))[:8]
        database, queries = draw(landmarks.take(np.isin(landmarks.places, chosen)), [size] * 4, 60, rng)
        crowd = scenes.take(~np.isin(scenes.groups, chosen))
        joined = {name: np.concatenate([vars(each)[name] for each in (database, crowd)]) for name in _ALWAYS_GIVEN}
        yield Trial(replace(database, **joined), queries)


def scene_trials(photos: Photos, rng: np.random.Generator) -> Iterator[Trial]:
    """Albums of one or two photos a scene, from about twenty photos up."""
    for scenes in 12, 25, 50, 100:
        yield draw(photos, list(rng.integers(1, 3, scenes)), 100, rng)


def street_trials(photos: Photos, rng: np.random.Generator) -> Iterator[Trial]:
    """All frames of some streets, every third, and twenty. Most queries come from another drive than the database.

    Some databases have gaps. A query from there has photos that look much like it, and are too far off.
    """
    for share in 1, 1, 1 / 3, None:
        order = rng.permutation(np.unique(photos.places))
        is_stored = np.isin(photos.places, order[: rng.integers(2 if share else 1, len(order) // 2 + 1)])
        if rng.random() < _WITH_GAPS:
            is_stored &= np.sin(photos.positions.sum(axis=1) / 25) > 0
        is_own, is_mixed = photos.groups == rng.integers(2), rng.random() < _SAME_DRIVE
        candidates = rng.permutation(np.flatnonzero(is_stored & is_own))
        database = candidates[: int(share * (0.8 if is_mixed else 1) * len(candidates)) if share else 20]
        asked = np.setdiff1d(np.flatnonzero(is_mixed | ~is_own), database)
        if len(database) > 1:
            is_present = KDTree(photos.positions[database]).query(photos.positions[asked])[0] <= RADIUS
            yield _balanced(photos, database, asked[is_present], asked[~is_present], 60, rng)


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
