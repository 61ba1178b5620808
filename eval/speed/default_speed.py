"""`extract` with no options, here and in a checkout of an earlier release, on Oxford's 1,024-px JPEGs.

Each side makes a store of 100 photos from nothing, and then adds more. The rate is past start-up and loading.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from eval.harness import DATA, record

SCRIPT = """
import json, sys, time
from pathlib import Path
import landmark_retrieval as lr
import timm

photos, seconds = sorted(Path(sys.argv[1]).iterdir())[::3], []
for count in 100, 101, 102 + int(sys.argv[2]):
    start = time.perf_counter()
    made = lr.extract(photos[:count], out="store", runtime=lr.Runtime(precision=sys.argv[3]))
    seconds.append(time.perf_counter() - start)
print(json.dumps({"first": seconds[0], "rate": (made.described - 1) / (seconds[2] - seconds[1])}))
"""


def run(checkout: Path, count: int, precision: str) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'kernels'}"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", SCRIPT, DATA / "oxford/jpg", str(count), precision]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of 0.2.0")
    parser.add_argument("--count", type=int, default=160, help="how many photos are added")
    parser.add_argument("--repeats", type=int, default=2)
    given, limit = parser.parse_args(), os.environ.get("ONEDNN_MAX_CPU_ISA", "").lower()
    # 0.2.0 does not see that the limit takes bfloat16 away.
    sides = {
        "0.2.0": (given.release.resolve(), "float32" if limit else "auto"),
        "now": (Path(__file__).parents[2], "auto"),
    }
    runs = [
        {name: run(checkout, given.count, precision) for name, (checkout, precision) in sides.items()}
        for _ in range(given.repeats)
    ]
    medians = {
        name: {key: statistics.median(each[name][key] for each in runs) for key in ("first", "rate")} for name in sides
    }
    record("_".join(filter(None, ["default_speed", limit])), {"sides": medians})


if __name__ == "__main__":
    main()
