"""What `extract` gives without labels: a store of each set's own database, scored with and without re-ranking.

Stores and descriptors are kept in the work folder, and each row is recorded as it is finished.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eval.accuracy.trained_models import parser
from eval.harness import DATA, read, record
from landmark_retrieval import Runtime, compare, evaluate, extract, open_store, recipe
from landmark_retrieval.benchmarks.plain_pickle import load_plain
from landmark_retrieval.evaluation.results import read_json


class Row(NamedTuple):
    """A recipe and changes to it. With `model_of`, that row's models are used in another precision."""

    recipe: str
    changes: dict
    against: str | None = None
    rerank: str | None = None
    precision: str = "auto"
    model_of: str | None = None


TOKEN = {"model.head": "token"}
ROWS = {
    "token-224": Row("balanced", TOKEN),
    "balanced": Row("balanced", {}, "token-224"),
    "token-224+local": Row("balanced", TOKEN, "token-224", "local"),
    "balanced+local": Row("balanced", {}, "token-224+local", "local"),
    "token-448": Row("dinov2", TOKEN),
    "fast": Row("fast", {}, "token-448"),
    "best": Row("best", {}, "balanced"),
    "balanced-float32": Row("balanced", {}, "balanced", precision="float32", model_of="balanced"),
}
SETS = {"roxford5k": DATA, "places": DATA / "london/test", "holidays": DATA}


def database(name: str) -> list[Path]:
    if name == "holidays":
        return sorted((DATA / "holidays/jpg").iterdir())
    if name == "places":
        with (SETS[name] / "database.csv").open() as file:
            return [SETS[name] / row["path"] for row in csv.DictReader(file)]
    listed = (DATA / f"oxford/jpg/{each}.jpg" for each in load_plain(DATA / "revisited/gnd_roxford5k.pkl")["imlist"])
    return [path for path in listed if path.exists()]


def store_of(label: str, name: str, work: Path) -> Path:
    row, out = ROWS[label], work / f"{label.partition('+')[0]}-{name}"
    source = {"model": work / f"{row.model_of}-{name}"} if row.model_of else {"config": recipe(row.recipe, row.changes)}
    return extract(database(name), out=out, runtime=Runtime(precision=row.precision), **source).store


def scored(label: str, name: str, work: Path) -> Path:
    row = ROWS[label]
    if not (out := work / f"{label}-{name}.json").exists():
        store, runtime = store_of(label, name, work), Runtime(precision=row.precision)
        options = {"subset": name != "places", "rerank": row.rerank, "runtime": runtime, "cache": work / "cache"}
        if name == "places":
            queries = extract(SETS[name] / "queries", out=f"{store}-queries", model=store, runtime=runtime)
            options["query_descriptors"] = queries.store
        evaluate(name, SETS[name], descriptors=store, out=out, **options)
    return out


def measure(label: str, name: str, work: Path) -> dict:
    row, own = ROWS[label], scored(label, name, work)
    (result,) = read_json(own)
    found = {"scores": {key: [each.map, each.interval] for key, each in result.settings.items()}}
    if row.against:
        paired = compare(scored(row.against, name, work), own).differences
        found["gains"] = {
            each.setting: [each.difference, each.interval] for each in paired if each.metric == result.metric
        }
    if row.model_of:
        ours, exact = (np.asarray(open_store(store_of(each, name, work)).descriptors) for each in (row.model_of, label))
        found |= {
            "mean_cosine": float(np.vecdot(ours, exact).mean()),
            "lowest_cosine": float(np.vecdot(ours, exact).min()),
        }
    return found


def main():
    options = parser(__doc__)
    options.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    given = options.parse_args()
    for label in given.rows:
        found = {name: measure(label, name, given.work / "label-free") for name in SETS}
        record("label_free", {"rows": (read("label_free") or {}).get("rows", {}) | {label: found}})


if __name__ == "__main__":
    main()
