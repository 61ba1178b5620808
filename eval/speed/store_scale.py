"""The peak memory of `extract` on few and on many photos, and the time of a rerun that finds nothing to do.

python -m eval.speed.store_scale [--photos 100000]
"""

import argparse
import json
import tempfile
from pathlib import Path

from eval.harness import record, watch
from eval.inputs.store_photos import start_extract, write_model, write_photos


def run(photos: Path, store: Path, model: Path | None) -> dict:
    seconds, megabytes = watch(process := start_extract(photos, store, model))
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    counts = {key: json.loads(output)[key] for key in ("described", "unchanged")}
    return {**counts, "seconds": seconds, "peak_megabytes": megabytes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100_000)
    count, results = parser.parse_args().photos, {}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_photos(root / "photos", count)
        model = write_model(root / "photos/000", root / "model", clusters=32)
        for name, photos in {"few": root / "photos/000", "many": root / "photos"}.items():
            results[name] = run(photos, root / name, model)
            results[name]["store_megabytes"] = sum(f.stat().st_size for f in (root / name).rglob("*")) / 1e6
            results[f"{name}_again"] = run(photos, root / name, None)
    record("store_scale", results)
