"""Fit the few weights that join confidence with local matching, and with labels. Run `confidence_fit` first.

They are copied by hand, rounded, to ranking/confidence.py and ranking/recognition.py.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

from eval.accuracy import trained_models
from eval.accuracy.confidence_fit import DEFAULT_WEIGHT, described
from eval.accuracy.confidence_trials import Trial, landmark_trials, sure_answers
from eval.harness import record
from landmark_retrieval import Describer, Photo, load
from landmark_retrieval.ranking.confidence import confidence, local_terms
from landmark_retrieval.ranking.evidence import DEPTH, Background, Evidence
from landmark_retrieval.ranking.local_matching import Matcher
from landmark_retrieval.ranking.recognition import vote_terms

MATCHED = {"default": "default-landmarks", "resnet18-netvlad": "resnet18-netvlad"}
ROUNDS = 3


def searched(trial: Trial) -> Iterator[tuple[int, np.ndarray, np.ndarray, Evidence]]:
    """Each query's number, its nearest rows, their cosines, and the evidence for the first ten."""
    background = Background(trial.database.descriptors)
    for query, cosines in enumerate(trial.queries.descriptors @ trial.database.descriptors.T):
        rows = np.argsort(-cosines)[:DEPTH]
        yield query, rows, cosines[rows], background.evidence(trial.queries.descriptors[query], rows, rows[:10])


def votes(trial: Trial) -> Iterator[tuple[np.ndarray, bool]]:
    for query, rows, cosines, evidence in searched(trial):
        agree = trial.database.places[rows] == trial.database.places[rows[0]]
        yield vote_terms(agree, cosines, confidence(evidence)), trial.are_right(query, rows[0])


def matchings(trial: Trial, matcher: Matcher) -> Iterator[tuple[np.ndarray, bool]]:
    """Of each query's first three results, the one that agrees best, as re-ranking would choose."""
    for query, rows, _, evidence in searched(trial):
        found = matcher(Photo(trial.queries.paths[query]), [Photo(path) for path in trial.database.paths[rows[:3]]])
        agreements = np.array([each.score for each in found])
        best = agreements.argmax()
        yield local_terms(confidence(evidence)[:3], agreements)[best], trial.are_right(query, rows[best])


def fit(examples: list[tuple[np.ndarray, bool, str]]) -> dict:
    terms, right, models = map(np.array, zip(*examples, strict=True))
    weights = np.where(models == "default", DEFAULT_WEIGHT, 1)
    regression = LogisticRegression(C=100, fit_intercept=False).fit(terms, right, weights)
    chances = regression.predict_proba(terms)[:, 1]
    fitted = {model: sure_answers(chances[models == model], right[models == model]) for model in np.unique(models)}
    return {"weights": regression.coef_[0].round(2).tolist(), "fitted": fitted}


def main() -> None:
    work, rng = trained_models.parser(__doc__).parse_args().work / "confidence", np.random.default_rng(1)
    voted, matched = [], []
    for model, classes, _ in described(work):
        trials = [trial for _round in range(ROUNDS) for trial in landmark_trials(classes, rng)]
        voted += [(*each, model) for trial in trials for each in votes(trial)]
        if store := MATCHED.get(model):
            matcher = Matcher(Describer(load(work / store)))
            # Matching describes the photos again, so it gets half of them, and half of the queries.
            for trial in landmark_trials(classes.take(np.s_[::2]), rng):
                fewer = trial._replace(queries=trial.queries.take(np.s_[::2]))
                matched += [(*each, model) for each in matchings(fewer, matcher)]
    record("confidence_terms", {"local": fit(matched), "vote": fit(voted)})


if __name__ == "__main__":
    main()
