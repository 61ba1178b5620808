"""Queries from several threads, while another process adds and removes photos and is killed at random moments.

python -m eval.reliability.live_safety [--rows 100000] [--kills 30]

The writer adds one group of ten copies of a photo after another, and removes the group before last. Every few groups
it replaces thousands of generated rows too, so that kills also fall in folding the catalogue and in building the index.
A query for a group's photo must find all of the group or none, and must agree with what the writer has confirmed.
"""

import argparse
import multiprocessing
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from eval.harness import record
from eval.inputs.generated_stores import centres_for, change_store, draw, draw_many, row_name, write_store
from eval.inputs.store_photos import write_model, write_photos
from landmark_retrieval import LiveStore, Runtime, UserError, index, open_store

DIM, COPIES, READERS, BULK_EVERY = 96, 10, 3, 4
RUNTIME = Runtime(device="cpu", precision="float32")
ADDED, REMOVING, REMOVED = range(3)  # in `progress`, the last group of which each is true


def picture(group: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(group).integers(0, 256, (32, 32, 3), np.uint8))


def write(folder: Path, rows: int, progress: Any, started: Any) -> None:
    with LiveStore(folder / "store", runtime=RUNTIME) as live:
        started.send(None)
        while True:
            while (old := progress[REMOVED] + 1) < progress[ADDED] - 1:
                progress[REMOVING] = old
                with suppress(UserError):  # a killed writer removed it, and could not say so
                    live.remove(f"group {old}")
                progress[REMOVED] = old
            (own := folder / f"photos/group {(group := progress[ADDED] + 1)}").mkdir(exist_ok=True)
            for copy in range(COPIES):
                picture(group).save(own / f"{copy}.png")
            live.add(own)
            progress[ADDED] = group
            if group % BULK_EVERY == 0:
                rng = np.random.default_rng(group)
                names = [row_name(row) for row in rng.choice(rows, rows // 80, replace=False)]
                new = draw(centres_for(rows, DIM, rng), len(names), rng)
                change_store(live.snapshot(), zip(names, new, strict=True))


def read(live: LiveStore, progress: Any, done: threading.Event, seed: int) -> Counter:
    counts, rng = Counter(), np.random.default_rng(seed)
    while not done.wait(0.005):
        added, removed = progress[ADDED], progress[REMOVED]
        group = max(1, added + int(rng.integers(-3, 2)))
        counts["queries"] += 1
        try:
            matches = live.search(picture(group), top=COPIES).results[0]
        except Exception as error:
            print(f"A query failed: {error!r}", file=sys.stderr)
            counts["failed"] += 1
            continue
        found = sum(match.name.startswith(f"group {group}/") for match in matches)
        counts["found_its_group"] += found == COPIES
        counts["saw_half_an_update"] += 0 < found < COPIES
        counts["missed_an_added_photo"] += progress[REMOVING] < group <= added and not found
        counts["found_a_removed_photo"] += group <= removed and found > 0
    return counts


def run(folder: Path, rows: int, kills: int) -> dict:
    rng, context = np.random.default_rng(0), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["landmark_retrieval.live.live_store", "timm", "faiss"])
    write_photos(folder / "photos", 100)
    model = write_model(folder / "photos", folder / "model", clusters=1)
    write_store(folder / "store", DIM, draw_many(centres_for(rows, DIM, rng), rows, rng), folder / "photos", model)
    index(folder / "store")
    progress, done, killed = context.Array("q", 3, lock=False), threading.Event(), 0
    with LiveStore(folder / "store", runtime=RUNTIME) as live, ThreadPoolExecutor(READERS) as pool:
        readers = [pool.submit(read, live, progress, done, seed) for seed in range(READERS)]
        try:
            for _ in range(kills):
                has_started, started = context.Pipe(duplex=False)
                writer = context.Process(target=write, args=(folder, rows, progress, started))
                writer.start()
                has_started.poll(120)
                time.sleep(rng.uniform(0, 2))
                writer.kill()
                writer.join()
                killed += writer.exitcode == -9
        finally:
            done.set()
    counts = Counter({"failed": 0})
    for reader in readers:
        counts.update(reader.result())
    store = open_store(folder / "store")
    read_back = sum(len(block) for block in store.blocks())  # which checks each row
    lost = sum(store.position(row_name(row)) is None for row in range(rows)) + len(store) - read_back
    return {"rows": rows, "kills": killed, "groups_added": progress[ADDED], **counts, "rows_lost": lost}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=30)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        record("live_safety", result := run(Path(temporary).resolve(), given.rows, given.kills))
    faults = "failed", "saw_half_an_update", "missed_an_added_photo", "found_a_removed_photo", "rows_lost"
    sys.exit(any(result[fault] for fault in faults) or result["kills"] < given.kills or not result["found_its_group"])
