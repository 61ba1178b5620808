"""What pools cost with a million positions and with a tenth of them: time and memory, without any network."""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np

from eval.harness import record
from landmark_retrieval import recipe
from landmark_retrieval.data.positions import PositionedSet
from landmark_retrieval.training.place_pools import PlacePools


def drives(count):
    """Straight drives of 200 photos 5 m apart, in a city that grows with their number."""
    rng, number = np.random.default_rng(0), count // 200
    starts, angles = rng.uniform(0, 20 * count**0.5, (number, 1, 2)), rng.uniform(0, np.pi, (number, 1))
    points = starts + 5 * np.arange(200)[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=2)
    return PositionedSet(Path(), [f"{index}.jpg" for index in range(200 * number)], points.reshape(-1, 2))


def measure(count):
    data = drives(count)
    tracemalloc.start()
    began = time.process_time()
    pools = PlacePools(data, recipe("paper"))
    seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    began = time.process_time()
    pool = [len(pools.draw(number)) for number in range(5)][-1]
    draw = (time.process_time() - began) / 5
    return {"photos": len(data), "seconds": seconds, "peak_mb": peak / 1e6, "pool": pool, "draw_seconds": draw}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=1_000_000)
    count = parser.parse_args().photos
    record("position_scale", {"rows": [measure(count // 10), measure(count)]})


if __name__ == "__main__":
    main()
