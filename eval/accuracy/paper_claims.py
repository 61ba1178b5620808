"""The paper's two claims on London, with VGG16 and three seeds: that both pools help, and both kinds of triplet."""

import numpy as np

from eval.accuracy.london_models import PARTS, TRAIN, from_cache, score_descriptors, sharing_cache, timed
from eval.accuracy.trained_models import parser
from eval.harness import record
from landmark_retrieval import load, recipe, train
from landmark_retrieval.evaluation.statistics import interval

SEEDS = 0, 1, 2
BASE = {
    "image.sizes": [224],
    "init.photos": 100,
    "train.steps": 60,
    "train.backbone_rate": 1e-4,
    "train.head_rate": 1e-2,
    "train.decay": 0.1,
    "train.blend": 1,
    "mining.photos": 4,
    "mining.close_ups": 0,
    "validation.classes": 0,
}
VARIANTS = {
    "both": {},
    "no-pooling": {"model.pools": [1]},
    "hard": {"mining.kind": "hard"},
    "semi-hard": {"mining.kind": "semi-hard"},
}


def run(work, variant, seed):
    """The queries' scores, and the seconds that training took."""
    name = f"claims-{variant}-{seed}"
    config = sharing_cache(recipe("quick", BASE | VARIANTS[variant] | {"seed": seed}), work)
    with timed(work, name) as seconds:
        model = load(train(TRAIN, out=work / name, config=config).model)
    evaluation = score_descriptors({option: from_cache(model, config, table) for option, table in PARTS.items()})
    return evaluation.results[0].per_query, seconds


def main():
    work = parser(__doc__).parse_args().work
    runs = {(variant, seed): run(work, variant, seed) for seed in SEEDS for variant in VARIANTS}
    stretches = [query.landmark for query in runs["both", 0][0]]

    def hits(variant, depth):
        """(seeds, queries)"""
        return np.array([[query.recall_at(depth) for query in runs[variant, seed][0]] for seed in SEEDS])

    rows = []
    for variant in VARIANTS:
        row = {"variant": variant, "cpu_seconds": [runs[variant, seed][1]["cpu"] for seed in SEEDS]}
        for depth in 1, 5:
            row[depth] = {"by_seed": hits(variant, depth).mean(axis=1).tolist()}
            if variant != "both":
                leads = (hits("both", depth) - hits(variant, depth)).mean(axis=0)
                row[depth] |= {"difference": leads.mean(), "paired_interval": interval(leads, stretches)}
        rows.append(row)
    record("paper_claims", {"settings": BASE, "stretches": len(set(stretches)), "rows": rows})


if __name__ == "__main__":
    main()
