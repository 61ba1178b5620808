"""What confidence adds to a warm search for ten results: a longer look-up, and the judging of each result.

python -m eval.speed.confidence_cost [--scale 0.01]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from eval.harness import DATA, record, side_by_side
from eval.inputs.generated_stores import centres_for, draw, draw_many, write_store
from landmark_retrieval import Describer, index, init, load, open_store
from landmark_retrieval.config.recipes import LABEL_FREE
from landmark_retrieval.ranking.compressed_index import searcher
from landmark_retrieval.ranking.confidence import confidence
from landmark_retrieval.ranking.evidence import DEPTH, Background
from landmark_retrieval.store.reader import Store

STORES = (1000, 2048), (50_000, 2048), (1_000_000, 256)
QUERIES, TOP = 20, 10


def describing(folder: Path) -> float:
    """Milliseconds for one photo with the default model."""
    photos = DATA / "landmarks/reichstag"
    describer, photo = Describer(load(init(photos, out=folder, config=LABEL_FREE).model)), min(photos.iterdir())
    return 1000 * side_by_side({"one": lambda: describer.describe([photo])}, QUERIES)["one"]


def searching(store: Store, queries: np.ndarray) -> dict[str, float]:
    token_dim = queries.shape[1] * 3 // 8  # as in the default's descriptors
    search, background = searcher(store), Background(store.descriptors, token_dim)

    def judged(query: np.ndarray) -> np.ndarray:
        (rows,) = search(query[None], DEPTH)[1]
        return confidence(background.evidence(query, rows, rows[:TOP]))

    contenders = {
        "without": lambda: [search(query[None], TOP) for query in queries],
        "with": lambda: [judged(query) for query in queries],
    }
    costs = {name: 1000 * seconds / len(queries) for name, seconds in side_by_side(contenders, 5).items()}
    return costs | {"once": 1000 * side_by_side({"once": lambda: Background(store.descriptors, token_dim)})["once"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of each store's rows, for a rehearsal")
    scale, rng, rows = parser.parse_args().scale, np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for count, dim in ((max(100, round(scale * count)), dim) for count, dim in STORES):
            centres, path = centres_for(count, dim, rng), Path(folder, f"store-{len(rows)}")
            write_store(path, dim, draw_many(centres, count, rng), path)
            queries, about = draw(centres, QUERIES, rng), {"rows": count, "dim": dim}
            rows.append(about | {"search": "exact"} | searching(open_store(path), queries))
            if count > 1000:
                index(path)
                rows.append(about | {"search": "indexed"} | searching(open_store(path), queries))
        record("confidence_cost", {"describing": describing(Path(folder, "model")), "stores": rows})


if __name__ == "__main__":
    main()
