"""Scoring ROxford's 70 queries against a million distractors: `evaluate`, and a full sort with a loop per query.

The labels are the real ones; the descriptors are synthetic. Each contender is a process of its own, timed from
start to exit, and all three settings are scored.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from eval import harness

SETTINGS = {
    "easy": (["easy"], ["junk", "hard"]),
    "medium": (["easy", "hard"], ["junk"]),
    "hard": (["hard"], ["junk", "easy"]),
}


def labels() -> dict:
    return pickle.loads((harness.DATA / "revisited" / "gnd_roxford5k.pkl").read_bytes())


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def generate(folder: Path, distractors: int, dim: int) -> None:
    """Positives lean towards their queries by random amounts, so that their ranks spread over the whole list."""
    rng, truth = np.random.default_rng(0), labels()
    queries = unit(rng.standard_normal((len(truth["gnd"]), dim), np.float32))
    database = unit(rng.standard_normal((len(truth["imlist"]), dim), np.float32))
    for query, entry in zip(queries, truth["gnd"], strict=True):
        rows = entry["easy"] + entry["hard"]
        database[rows] += rng.uniform(0, 0.5, (len(rows), 1)).astype(np.float32) * query
    np.save(folder / "queries.npy", queries)
    np.save(folder / "database.npy", unit(database))
    rows = np.lib.format.open_memmap(folder / "distractors.npy", "w+", np.float32, (distractors, dim))
    for start in range(0, distractors, 2**14):
        block = rows[start : start + 2**14]
        block[:] = unit(rng.standard_normal(block.shape, np.float32))
    rows.flush()


def ours(folder: Path) -> dict[str, float]:
    from landmark_retrieval import evaluate

    evaluation = evaluate(
        "roxford5k",
        harness.DATA / "revisited",
        descriptors=folder / "database.npy",
        query_descriptors=folder / "queries.npy",
        distractors=folder / "distractors.npy",
    )
    return {setting: score.map for setting, score in evaluation.results[0].settings.items()}


def full_sort(folder: Path, by_row: bool) -> dict[str, float]:
    """The usual script sorts the columns of a (photos, queries) matrix. Sorting rows is its faster form."""
    queries = np.load(folder / "queries.npy")
    parts = [np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("database", "distractors")]
    if by_row:
        orders = np.argsort(-np.hstack([queries @ part.T for part in parts]), axis=1)
    else:
        orders = np.argsort(-np.vstack([part @ queries.T for part in parts]), axis=0).T
    maps, entries = {}, labels()["gnd"]
    for setting, kinds in SETTINGS.items():
        aps = []
        for order, entry in zip(orders, entries, strict=True):
            positives, junk = ([row for kind in each for row in entry[kind]] for each in kinds)
            if positives:
                hits, skipped = (np.flatnonzero(np.isin(order, rows)) for rows in (positives, junk))
                ranks = enumerate(hits - np.searchsorted(skipped, hits))
                aps.append(sum((t / r if r else 1) + (t + 1) / (r + 1) for t, r in ranks) / 2 / len(positives))
        maps[setting] = 100 * float(np.mean(aps))
    return maps


CONTENDERS = {
    "ours": ours,
    "argsort": partial(full_sort, by_row=False),
    "argsort_by_row": partial(full_sort, by_row=True),
}


def peak_gb() -> float:
    """This process's own peak resident size, mapped files included."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distractors", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, folder = options.child
        print(json.dumps({"map": CONTENDERS[name](Path(folder)), "peak_gb": peak_gb()}))
        return
    found = {}

    def run(name: str, folder: str) -> None:
        found[name] = json.loads(
            subprocess.check_output([sys.executable, "-m", __spec__.name, "--child", name, folder])
        )

    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), options.distractors, options.dim)
        seconds = harness.side_by_side({name: partial(run, name, folder) for name in CONTENDERS}, options.repeats)
    gap = max(abs(each["map"][key] - found["ours"]["map"][key]) for each in found.values() for key in SETTINGS)
    harness.record(
        "scoring",
        {
            "queries": len(labels()["gnd"]),
            "distractors": options.distractors,
            "dim": options.dim,
            "contenders": {name: {"seconds": seconds[name], **found[name]} for name in CONTENDERS},
            "speedup": {name: seconds[name] / seconds["ours"] for name in CONTENDERS if name != "ours"},
            "largest_map_difference": gap,
        },
    )


if __name__ == "__main__":
    main()
