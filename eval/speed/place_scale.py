"""`evaluate places` on a million positions in degrees. Descriptors are short, so that reading is what counts."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from eval.harness import record, watch

QUERIES, DIM = 1000, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=1_000_000)
    photos, rng = parser.parse_args().photos, np.random.default_rng(0)
    degrees = rng.uniform((51.45, -0.08), (51.55, 0.08), (photos, 2))  # 11 km by 11
    descriptors = rng.standard_normal((photos, DIM), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        for part, count in ("database", photos), ("queries", QUERIES):
            rows = (f"{part}/{row}.jpg,{north:.7f},{east:.7f}\n" for row, (north, east) in enumerate(degrees[:count]))
            Path(folder, f"{part}.csv").write_text("path,latitude,longitude\n" + "".join(rows))
            np.save(f"{folder}/{part}_descriptors.npy", descriptors[:count])
        command = ["evaluate", "places", folder, f"--descriptors={folder}/database_descriptors.npy"]
        seconds, megabytes = watch(process := subprocess.Popen([sys.executable, "-m", "landmark_retrieval", *command]))
    if process.returncode:
        raise SystemExit("evaluate failed")
    record("place_scale", {"photos": photos, "queries": QUERIES, "seconds": seconds, "megabytes": megabytes})


if __name__ == "__main__":
    main()
