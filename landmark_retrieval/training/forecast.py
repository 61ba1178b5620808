"""How long a run will take: the work that its recipe implies, at speeds timed on this machine."""

import math
from dataclasses import dataclass

from landmark_retrieval.config import Config
from landmark_retrieval.training.mining import miner_name
from landmark_retrieval.training.pools import Pools

_TRIPLETS_PER_CLASS = 0.75  # half in the paper's large pools, and nearly one in small ones
_UNITS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Speeds:
    """Seconds for one photo, with all processes at work.

    Attributes:
        uncached: To describe it for mining.
        cached: The same, once the frozen stages' output is in the cache.
        deployed: To describe it at the model's own sizes; None where that is how it is mined.
        trained: To train on it.
        cache_room: How many photos the cache can hold.
    """

    uncached: float
    cached: float
    deployed: float | None
    trained: float
    cache_room: float


class Forecast:
    """`before` and `after` are the photos that are described before the first step and after the last."""

    def __init__(self, speeds: Speeds, config: Config, pools: Pools, before: int, after: int) -> None:
        self.speeds, self.config = speeds, config
        pool = pools.draw(0)
        classes = len(set(pools.labels(pool, 0).tolist()))
        mines = miner_name(config) == "rank"
        self._steps_per_round = math.ceil(classes * (_TRIPLETS_PER_CLASS if mines else 1) / config.train.batch)
        self._step_photos = (3 * _TRIPLETS_PER_CLASS * classes if mines else len(pool)) / self._steps_per_round
        self._pool = len(pool) if mines or pools.may_face_away or speeds.cache_room else 0
        self._photos, self._validation = max(len(pool), len(pools.training_photos)), len(pools.validation)
        self._before, self._after = before * speeds.uncached, after * (speeds.deployed or speeds.uncached)

    def expected(self, step: int) -> float:
        """The seconds that a run will take which is about to start from `step`."""
        return self._before + self._seconds_until(self.config.train.steps) - self._seconds_until(step) + self._after

    def revised(self, first: int, step: int, seconds: float) -> int:
        """The seconds that are left at `step`, if it took `seconds` to get there from step `first`."""
        start, now, end = map(self._seconds_until, (first, step, self.config.train.steps))
        pace = seconds / (now - start) if now > start else 1
        return round(pace * (end - now) + self._after)

    def _seconds_until(self, step: int) -> float:
        speeds, config = self.speeds, self.config
        rounds = max(min(step, 1), step / self._steps_per_round)
        described, trained = rounds * self._pool, step * self._step_photos
        seen = self._photos * (1 - (1 - self._pool / self._photos) ** rounds)
        outside_cache = max(0.0, 1 - speeds.cache_room / max(seen, 1))
        misses = max(seen, described * outside_cache) + trained * outside_cache
        seconds = described * speeds.cached + misses * (speeds.uncached - speeds.cached) + trained * speeds.trained
        if not step:
            return seconds
        validations = math.ceil(step / max(config.validation.every, self._steps_per_round))
        validations += step == config.train.steps
        if speeds.deployed is None:
            return seconds + self._validation * (speeds.uncached + (validations - 1) * speeds.cached)
        return seconds + self._validation * validations * speeds.deployed


def announcement(seconds: float, device: str) -> str:
    """What a run says as it starts. One that is too long for its device names the recipes that fit."""
    text = f"This run should take about {duration(seconds)} on {device}."
    if device.startswith("cuda") or seconds < 6 * _UNITS["hour"]:
        return text
    return (
        f"{text} These settings need a GPU. Without one, use --config quick (the paper's model) or "
        "--config dinov2, or for positions --config places. They take minutes to an hour. Or lower --train.steps."
    )


def duration(seconds: float) -> str:
    """In the largest unit of which there are two or more, as `3 hours`."""
    unit = next((name for name, length in _UNITS.items() if seconds >= 2 * length), "second")
    count = max(1, round(seconds / _UNITS[unit]))
    return f"{count:,} {unit}{'s' * (count > 1)}"
