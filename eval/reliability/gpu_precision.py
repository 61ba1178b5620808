"""Descriptors in float16 and bfloat16 against float32, on real weights, whose activations might overflow."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from eval.harness import record_gpu
from eval.speed.contenders import ON_GPU, gpu_lineup
from eval.speed.seeded_inputs import seeded_model, seeded_recipe, write_mixed_shapes
from landmark_retrieval import Describer, load, recipe
from landmark_retrieval.data.photos.listing import list_photos

COUNT = 256 if ON_GPU else 16
LEAST_COSINE = 0.99


def models(weights, photos, runtime):
    if not weights:
        yield seeded_model(photos, seeded_recipe("balanced", tiny=True), runtime)
    for path in weights:
        yield load(path) if path.is_dir() else seeded_model(photos, recipe("balanced", {"init.weights": path}), runtime)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--weights",
        type=Path,
        nargs="+",
        default=[],
        required=ON_GPU,
        help="model folders, or the default backbone's weights file",
    )
    parser.add_argument("--photos", type=Path, help="a folder of real photos (default: generated ones)")
    given, runtime, rows = parser.parse_args(), gpu_lineup().ours[0], []
    with tempfile.TemporaryDirectory() as scratch:
        photos = given.photos or write_mixed_shapes(Path(scratch, "photos"), COUNT, tiny=not ON_GPU)
        paths = [photos / name for name in list_photos(photos)[:COUNT]]
        for model in models(given.weights, photos, runtime):
            exact = Describer(model, replace(runtime, precision="float32", backend="torch")).describe(paths)
            for precision in "float16", "bfloat16":
                cosines = np.vecdot(exact, Describer(model, replace(runtime, precision=precision)).describe(paths))
                figures = {"photos": len(paths), "mean": float(cosines.mean()), "lowest": float(cosines.min())}
                rows.append({"backbone": model.config.backbone, "precision": precision, **figures})
                record_gpu("float16", {"rows": rows})
    assert all(row["mean"] >= LEAST_COSINE for row in rows if row["precision"] == "float16"), rows


if __name__ == "__main__":
    main()
