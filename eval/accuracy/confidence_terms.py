"""Fit the few weights that join confidence with local matching, and with labels. Run `confidence_fit` first.

They are copied by hand, rounded, to ranking/confidence.py and ranking/recognition.py. Streets only check them.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from eval.accuracy import trained_models
from eval.accuracy.confidence_fit import DEFAULT_WEIGHT, described, weight
from eval.accuracy.confidence_trials import Trial, sure_answers
from eval.accuracy.remembered_matching import RememberedMatching
from eval.harness import record
from landmark_retrieval.ranking.confidence import confidence, local_terms
from landmark_retrieval.ranking.evidence import DEPTH
from landmark_retrieval.ranking.recognition import vote_terms

MATCHED, ROUNDS = ("default", "resnet18-netvlad"), 3

Example = tuple[np.ndarray, bool, float]
"""The terms of a query's answer, whether it is right, and its weight."""


def votes(trial: Trial) -> Iterator[Example]:
    for query, rows, cosines, background in trial.searched():
        evidence = background.evidence(trial.queries.descriptors[query], rows, rows[:10])
        agree = trial.database.places[rows[:DEPTH]] == trial.database.places[rows[0]]
        terms = vote_terms(agree, cosines[:DEPTH], confidence(evidence))
        yield terms, trial.are_right(query, rows[0]), weight(trial, query, rows[0])


def matchings(trial: Trial, matching: RememberedMatching) -> Iterator[Example]:
    for query, rows, _, background in trial.searched():
        order, agreements = matching(trial, query, rows)
        if (rank := order[:1]) < len(agreements):
            chance = confidence(background.evidence(trial.queries.descriptors[query], rows, rows[rank]))
            row = rows[rank[0]]
            yield local_terms(chance, rank, agreements)[0], trial.are_right(query, row), weight(trial, query, row)


def examples(work: Path) -> tuple[list, list]:
    """Those of labels and those of local matching, each with its model and the kind of its photos."""
    rng, voted, matched = np.random.default_rng(1), [], []
    for model, sets in described(work):
        trials = [each for _ in range(ROUNDS) for each in sets.trials(rng)]
        voted += [(*each, model, kind) for trial, kind in trials for each in votes(trial)]
        if model in MATCHED:
            stores = ("default-landmarks", "default-streets") if model == "default" else (model, model)
            matching = [RememberedMatching(work / store) for store in stores]
            for trial, kind in trials:
                matched += [(*each, model, kind) for each in matchings(trial, matching[kind == "streets"])]
    return voted, matched


def fit(found: list) -> dict:
    terms, right, weights, models, kinds = map(np.array, zip(*found, strict=True))
    weights = weights * np.where(models == "default", DEFAULT_WEIGHT, 1)
    allowed = kinds != "streets"
    regression = LogisticRegression(C=100, fit_intercept=False).fit(terms[allowed], right[allowed], weights[allowed])
    chances = regression.predict_proba(terms)[:, 1]
    parts = {f"{model}, {kind}": (models == model) & (kinds == kind) for model in MATCHED for kind in np.unique(kinds)}
    counts = {name: sure_answers(chances[part], right[part]) for name, part in parts.items()}
    return {"weights": regression.coef_[0].round(2).tolist(), "counts": counts}


def main() -> None:
    voted, matched = examples(trained_models.parser(__doc__).parse_args().work / "confidence")
    record("confidence_terms", {"local": fit(matched), "vote": fit(voted)})


if __name__ == "__main__":
    main()
