"""Whole commands, start-up included: `--help`, and `extract` and `search` on about 1,000 photos."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from eval.harness import DATA, record, side_by_side
from landmark_retrieval import open_store
from landmark_retrieval.data.photos.listing import list_photos


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, default=DATA / "landmarks")
    parser.add_argument("--recipes", nargs="+", default=["paper", "balanced"])
    arguments = parser.parse_args()
    ours, query = partial(python, "-m", "landmark_retrieval"), arguments.photos / list_photos(arguments.photos)[0]
    seconds, contenders = {}, {"import torch, timm": python("-c", "import torch, timm"), "--help": ours("--help")}
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.recipes:
            store = Path(folder) / name
            first = ours("extract", arguments.photos, "--out", store, "--config", name)
            seconds |= side_by_side({f"first extract, init included ({name})": first}, repeats=1)
            contenders[f"extract again ({name})"] = ours("extract", arguments.photos, "--out", store)
            contenders[f"search ({name})"] = ours("search", store, query)
        record("startup", {"photos": len(open_store(store)), "seconds": side_by_side(contenders) | seconds})


if __name__ == "__main__":
    main()
