"""Each recipe's mAP on Oxford-845 and Holidays-402, with intervals.

Models are fitted on the landmarks set only. A run that was stopped goes on where it was.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from eval.accuracy.trained_models import BENCHMARKS, make, parser, score
from eval.harness import DATA, record
from landmark_retrieval import Describer, compare, evaluate, load
from landmark_retrieval.benchmarks.protocols import open_benchmark
from landmark_retrieval.commands.evaluate import Evaluation
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.evaluation import model_descriptors
from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache
from landmark_retrieval.models.whitening import fit_whitening


class Row(NamedTuple):
    model: str
    against: str | None = None  # the row that it is paired with
    options: dict | None = None  # of `evaluate`
    dim: int | None = None  # as `--whitening.dim`


START, BEST, DINO = "`paper`, init", "`vgg16-best`, init", "`dinov2`, init"
RESIZED = "Class token, 448 px"
TOKEN = "Class token, 448 px, turned upright"
METHODS = "expansion", "superglobal", "neighbours"
APART = ("forgetting",)
TABLES = {
    "recipes": {
        START: Row("init-quick"),
        RESIZED: Row("token-448"),
        TOKEN: Row("token-upright", RESIZED),
        DINO: Row("init-dinov2", TOKEN),
        "`dinov2`, trained": Row("train-dinov2", DINO),
    },
    "reranking": {
        **{f"{TOKEN} + `{name}`": Row("token-upright", TOKEN, {"rerank": name}) for name in METHODS},
        **{f"{DINO} + `{name}`": Row("init-dinov2", f"{TOKEN} + `{name}`", {"rerank": name}) for name in METHODS},
    },
    "compact": {f"{DINO}, {dim} values": Row("init-dinov2", DINO, dim=dim) for dim in (512, 128)},
    "forgetting": {
        START: Row("init-quick"),
        "`quick`, trained": Row("train-quick", START),
        BEST: Row("init-vgg16-best"),
        "`vgg16-best`, trained": Row("train-vgg16-best", BEST),
    },
}


def score_compact(model: Path, cache: Path, dim: int) -> Evaluation:
    """Whitening is the model's last layer, so it can be fitted on and applied to descriptors that are kept."""
    descriptor_cache, results = DescriptorCache(Describer(load(model)), cache), []
    sample, *_ = descriptor_cache.whole(DATA / "landmarks", list_photos(DATA / "landmarks"), as_stored=False)
    whitening = fit_whitening(torch.tensor(np.asarray(sample)).half(), dim, torch.device("cpu"))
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


def main():
    options = parser(__doc__)
    options.add_argument("--table", choices=APART, help="this slow table, in place of the others")
    arguments, done, scored, tables = options.parse_args(), {}, {}, {}
    work = arguments.work
    for table, rows in TABLES.items():
        if arguments.table != (table if table in APART else None):
            continue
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
            tables.setdefault(table, []).append(found)
    record(arguments.table or "accuracy", {"tables": tables})


if __name__ == "__main__":
    main()
