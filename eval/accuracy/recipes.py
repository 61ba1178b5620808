"""Each recipe's mAP on Oxford-845 and Holidays-402, with intervals, and the paper's ablation on the quick recipe.

Models are fitted on the landmarks set only. A run that was stopped goes on where it was.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from eval.accuracy.trained_models import BENCHMARKS, make, parser, score
from eval.harness import DATA, record, side_by_side
from landmark_retrieval import Describer, compare, evaluate, load
from landmark_retrieval.benchmarks.protocols import open_benchmark
from landmark_retrieval.commands.evaluate import Evaluation
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.evaluation import model_descriptors
from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache
from landmark_retrieval.models.whitening import fit_whitening


class Row(NamedTuple):
    model: str
    against: str | None = None  # the row that it is paired with
    options: dict | None = None  # of `evaluate`
    dim: int | None = None  # as `--whitening.dim`


START, QUICK, BEST, DINO = "`paper`, init", "`quick`, trained", "`vgg16-best`, trained", "`dinov2`, init"
BASELINE, RESIZED = "Class token, 336 px square", "Class token, 448 px"
TOKEN = "Class token, 448 px, turned upright"
METHODS = "expansion", "superglobal", "neighbours", "local"
TABLES = {
    "recipes": {
        START: Row("init-quick"),
        QUICK: Row("train-quick", START),
        "`vgg16-best`, init": Row("init-vgg16-best", START),
        BEST: Row("train-vgg16-best", "`vgg16-best`, init"),
        BASELINE: Row("token-336"),
        RESIZED: Row("token-448", BASELINE),
        TOKEN: Row("token-upright", RESIZED),
        DINO: Row("init-dinov2", TOKEN),
        "`dinov2`, trained": Row("train-dinov2", DINO),
    },
    "baseline": {
        "`dinov2` from `init`": Row("init-dinov2", BASELINE),
        "`dinov2` from `train`": Row("train-dinov2", BASELINE),
        "`dinov2` from `init`, `--rerank neighbours`": Row("init-dinov2", BASELINE, {"rerank": "neighbours"}),
        "`dinov2` from `init`, `--rerank local`": Row("init-dinov2", BASELINE, {"rerank": "local"}),
    },
    "reranking": {
        **{f"{BEST} + `{name}`": Row("train-vgg16-best", BEST, {"rerank": name}) for name in METHODS},
        **{f"{TOKEN} + `{name}`": Row("token-upright", TOKEN, {"rerank": name}) for name in METHODS},
        **{f"{DINO} + `{name}`": Row("init-dinov2", f"{TOKEN} + `{name}`", {"rerank": name}) for name in METHODS},
    },
    "compact": {
        f"{label}, {dim} values": Row(model, label, dim=dim)
        for label, model in [(BEST, "train-vgg16-best"), (DINO, "init-dinov2")]
        for dim in (512, 128)
    },
    "ablation": {
        "224 + 336 + 504 px": Row("train-quick", QUICK, {"sizes": (224, 336, 504)}),
        "2×2 pool only": Row("train-2x2", QUICK),
        "3×3 pool only": Row("train-3x3", QUICK),
        "Hard triplets only": Row("train-hard", QUICK),
        "Semi-hard triplets only": Row("train-semi-hard", QUICK),
    },
}


def score_compact(model: Path, cache: Path, dim: int) -> Evaluation:
    """Whitening is the model's last layer, so it can be fitted on and applied to descriptors that are kept."""
    descriptor_cache, results = DescriptorCache(Describer(load(model)), cache), []
    sample, *_ = descriptor_cache.whole(DATA / "landmarks", list_photos(DATA / "landmarks"), as_stored=False)
    whitening = fit_whitening(torch.tensor(np.asarray(sample)).half(), dim)
    for name in BENCHMARKS:
        benchmark = open_benchmark(name, DATA, None)
        benchmark = benchmark.keeping(
            benchmark.files, {q.name for q in benchmark.queries if q.photo in benchmark.files}
        )
        _, *parts = model_descriptors.describe(benchmark, descriptor_cache, {}, benchmark.has_boxes, subset=True)
        with tempfile.TemporaryDirectory() as folder:
            paths = {option: Path(folder, f"{option}.npy") for option in ("query_descriptors", "descriptors")}
            for path, part in zip(paths.values(), parts, strict=True):
                np.save(path, whitening(torch.tensor(part.unit(slice(None)))).numpy())
                path.with_suffix(".txt").write_text("\n".join(part.names))
            results += evaluate(name, DATA, subset=True, **paths).results
    return Evaluation(results)


def photos_per_second(models: dict[str, tuple[Path, tuple | None]]) -> dict[str, float]:
    """Describing 24 of Oxford's 1,024-px JPEGs, with each model at the given sizes or its own."""
    photos, contenders = sorted((DATA / "oxford/jpg").glob("*.jpg"))[::35][:24], {}
    for label, (folder, sizes) in models.items():
        model = load(folder)
        model.image = ImageConfig(sizes or model.image.sizes, model.image.resize)
        contenders[label] = partial(Describer(model).describe, photos)
    return {label: len(photos) / seconds for label, seconds in side_by_side(contenders, repeats=2).items()}


def main():
    work, done, scored, tables, timed = parser(__doc__).parse_args().work, {}, {}, {}, {}
    for table, rows in TABLES.items():
        for label, row in rows.items():
            made, options = make(work, row.model), row.options or {}
            run = partial(score_compact, dim=row.dim) if row.dim else partial(score, **options)
            if (key := ascii(row._replace(against=None))) not in done:
                done[key] = run(made.model, work / "cache")
            scored[label] = done[key]
            found = {"label": label, "dim": row.dim or load(made.model).dim, "against": row.against}
            for result in scored[label].results:
                found[result.label] = {"map": result.map, "interval": result.settings[result.headline].interval}
            for paired in compare(scored[row.against], scored[label]).differences if row.against else ():
                found[paired.label] |= {"difference": paired.difference, "paired_interval": paired.interval}
            if table == "recipes" or "sizes" in options:
                timed[label] = made.model, options.get("sizes")
                found["held_out"] = hasattr(made, "validation") and [made.validation[s] for s in (0, made.kept_step)]
            tables.setdefault(table, []).append(found)
    record("accuracy", {"tables": tables, "photos_per_second": photos_per_second(timed)})


if __name__ == "__main__":
    main()
