"""What `--precision auto` costs against float32: the descriptors' cosine, and mAP on Oxford-845 and Holidays-402.

Run it again with ONEDNN_MAX_CPU_ISA=AVX2 for a CPU without VNNI.
"""

import os

import numpy as np

from eval.accuracy.trained_models import make, parser, score
from eval.harness import DATA, record
from landmark_retrieval import Describer, Runtime, load
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache


def kept(model, cache, precision):
    """The descriptors that `evaluate` made of both benchmarks' photos, and the precision that made them."""
    descriptor_cache = DescriptorCache(Describer(load(model), Runtime(precision=precision)), cache)
    roots = DATA / "oxford/jpg", DATA / "holidays/jpg"
    parts = [descriptor_cache.whole(root, list_photos(root), as_stored=True)[0] for root in roots]
    return np.concatenate([np.asarray(rows) for rows in parts]), descriptor_cache.describer.precision


def main():
    options = parser(__doc__)
    options.add_argument("--resnet", action="store_true", help="ResNet-50 with GeM, in place of the recipes")
    arguments, limit = options.parse_args(), os.environ.get("ONEDNN_MAX_CPU_ISA", "").lower()
    caches = {"float32": arguments.work / "cache", "auto": arguments.work / f"cache{limit}"}
    rows = []
    recipes = ["init-quick", "train-quick", *([] if limit else ["init-dinov2"])]  # without bfloat16, it is float32
    for name in ["init-resnet50"] if arguments.resnet else recipes:
        model = make(arguments.work, name).model
        maps = {
            precision: [r.map for r in score(model, cache, precision).results] for precision, cache in caches.items()
        }
        (exact, _), (fast, precision) = (kept(model, cache, precision) for precision, cache in caches.items())
        cosines = (exact * fast).sum(axis=1)
        holds = cosines.mean() >= 0.99 and np.abs(np.subtract(*maps.values())).max() <= 0.5
        facts = {"mean_cosine": float(cosines.mean()), "lowest_cosine": float(cosines.min()), "map": maps}
        rows.append({"model": name, "precision": precision, **facts, "holds": bool(holds)})
    record("_".join(filter(None, ["precision", "resnet" * arguments.resnet, limit])), {"rows": rows})


if __name__ == "__main__":
    main()
