"""The service's resident memory over many requests of every kind, from eight clients, with a small model.

python -m eval.speed.serving_memory [--requests 10000] [--rows 100000]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from eval.harness import record
from eval.inputs.generated_stores import row_name
from eval.inputs.running_service import Request, serving, write_indexed_store
from eval.inputs.store_photos import write_model, write_photos
from landmark_retrieval import extract

CLIENTS, READINGS, PHOTOS, CLUSTERS = 8, 10, 200, 3


def ten_requests(photos: list[Path], rows: int, rng: np.random.Generator) -> Iterator[tuple[Request, int]]:
    """Each with the status that it should get. No two uploads have the same bytes."""
    first, second = (photos[at] for at in rng.integers(len(photos), size=2))
    for options in "", "top=50", f"box={rng.integers(8)},{rng.integers(8)},{rng.integers(20, 40)},30":
        yield (f"/search?{options}", first.read_bytes() + rng.bytes(8)), 200
    yield (f"/search?name={row_name(int(rng.integers(rows)))}", None), 200
    yield (f"/search?name=000/{first.name}&rerank=expansion", None), 200
    yield (f"/matches?other=000/{second.name}", first.read_bytes() + rng.bytes(8)), 200
    yield (f"/thumbnail?name=000/{second.name}", None), 200
    yield (f"/photos?offset={rng.integers(rows)}", None), 200
    yield ("/health", None), 200
    yield ("/search", b"no photo" + rng.bytes(100_000)), 422


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=100_000)
    given, rng, megabytes = parser.parse_args(), np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as temporary:
        root, model, store = (Path(temporary, name) for name in ("photos", "model", "store"))
        write_photos(root, PHOTOS)
        write_indexed_store(store, write_model(root, model, CLUSTERS), root, given.rows)
        extract(root, out=store, add=True)
        photos, tens = sorted(root.rglob("*.jpg")), given.requests // READINGS // 10
        with serving(store) as service:
            for reading in range(1, READINGS + 1):
                mixed = (each for _ in range(tens) for each in ten_requests(photos, given.rows, rng))
                requests, statuses = zip(*mixed, strict=True)
                assert service.ask_all(requests, CLIENTS) == list(statuses)
                megabytes[reading * len(requests)] = service.megabytes()
    record("serving_memory", {"rows": given.rows, "megabytes_after": megabytes})


if __name__ == "__main__":
    main()
