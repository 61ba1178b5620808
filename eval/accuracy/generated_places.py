"""Generated descriptors of places and of streets, for the fit of confidence."""

from dataclasses import replace

import numpy as np

from eval.accuracy.confidence_trials import Photos, Trial
from eval.inputs.generated_stores import unit


def generated_trial(rng: np.random.Generator) -> Trial:
    """Far more places than the real photos show. A descriptor is a kind of place, plus the place, plus a view."""
    each, dim = rng.choice([1, 2, 5, 20, 100]), rng.choice([64, 256])
    count = max(10, rng.choice([100, 1000, 10_000]) // each)
    kinds, own = (unit(rng.standard_normal((rows, dim), np.float32)) for rows in (1 + count // 5, count + 20))
    centres = unit(own + rng.uniform(0, 1) * kinds[rng.integers(len(kinds), size=len(own))])
    places = np.concatenate([np.repeat(np.arange(count), each), rng.integers(count, size=20), count + np.arange(20)])
    views = unit(rng.standard_normal((len(places), dim), np.float32)) * rng.uniform(0.7, 1.4, (len(places), 1))
    photos = Photos(np.float32(unit(centres[places] + rng.uniform(0.5, 1.3) * views)), places)
    photos = _as_the_default(photos) if rng.random() < 0.5 else photos
    return Trial(photos.take(np.s_[:-40]), photos.take(np.s_[-40:]))


def generated_streets(rng: np.random.Generator, count: int = 24) -> Photos:
    """Streets that are each driven twice. They stand in for real ones, on which no shipped weights may be fitted.

    A descriptor is the sum of what is near, which soon passes; what is far; the kind of scenery, which other streets
    share; the traffic; the drive's weather and camera; and noise. Half of the cities get cosines like the default's on
    London's training photos, by distance and by drive. The rest are seen by other models, which the weather misleads.
    """
    is_default = rng.random() < 0.5
    dim = 512 if is_default else rng.choice([64, 256, 512])
    lowest, highest = np.log(
        [(0.7, 1.4)] * 6 if is_default else [(0.3, 1.5)] * 2 + [(0.7, 4), (0.5, 2), (0.7, 4), (0.3, 1.5)]
    ).T
    usual = np.array([0.1, 0.15, 0.15, 0.17, 0.13, 0.3]) * np.exp(rng.uniform(lowest, highest))

    def passing(metres: np.ndarray, reach: float, directions: np.ndarray) -> np.ndarray:
        nearness = np.exp(-np.abs(metres[:, None] - metres) / reach) + 1e-6 * np.eye(len(metres))
        return unit(np.linalg.cholesky(nearness) @ rng.standard_normal((len(metres), len(directions)))) @ directions

    sceneries, weathers = (unit(rng.standard_normal((kinds, dim))) for kinds in (16, 12))
    anything, parts = np.eye(dim), []
    for street, frames in enumerate(rng.integers(16, 140, count)):
        metres, drives = rng.uniform(0, frames * rng.uniform(2, 6), frames), rng.integers(2, size=frames)
        seen = passing(metres, 25, anything), passing(metres, 200, anything), passing(metres, 100, sceneries)
        traffic = passing(metres + 1e4 * drives, 12, anything)
        weather = passing(1e4 * drives, 1, weathers)
        noise = unit(rng.standard_normal((frames, dim)))
        shares = usual * np.exp(rng.normal(0, 0.3, (frames, 6)))
        shares[:, :2] *= np.exp(rng.normal(0, 0.5))
        descriptors = unit(np.einsum("fp,pfd->fd", np.sqrt(shares), [*seen, traffic, weather, noise]))
        along = metres + rng.normal(0, 12, 2)[drives] + rng.normal(0, 3, frames)  # the error of GPS
        parts.append((np.float32(descriptors), np.column_stack([along, np.full(frames, 1000 * street)]), drives))
    descriptors, positions, drives = map(np.concatenate, zip(*parts, strict=True))
    photos = Photos(descriptors, positions[:, 1], positions, groups=drives)
    return _as_the_default(photos) if is_default else photos


def _as_the_default(photos: Photos) -> Photos:
    """With a blank class token."""
    return replace(photos, descriptors=np.pad(photos.descriptors, ((0, 0), (0, 1))), token_dim=1)
