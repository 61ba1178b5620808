"""Fit the weights of confidence on half of the landmarks' classes, over nine models, and on generated descriptors.

It rewrites ranking/confidence_weights.py, and records how each model fares when it is left out of the fit.
The west of london/train only checks the result: its terms allow no shipped weights to be fitted on it.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from eval.accuracy import trained_models
from eval.accuracy.confidence_trials import (
    HELD_OUT,
    Photos,
    Trial,
    compact,
    generated_streets,
    generated_trial,
    landmark_trials,
    read_positions,
    street_trials,
    streets,
    sure_answers,
)
from eval.harness import DATA, record
from eval.inputs.generated_stores import unit
from landmark_retrieval import extract, open_store, recipe
from landmark_retrieval.config.recipes import LABEL_FREE
from landmark_retrieval.ranking import confidence_weights
from landmark_retrieval.ranking.evidence import FIGURES, Background

_SMALL = {"model.backbone": "resnet18.tv_in1k", "image.sizes": [224], "image.resize": "aspect"}
MODELS = {
    "dinov2-224": ("dinov2", {"image.sizes": [224]}),
    "vgg16-netvlad": ("quick", {"image.sizes": [256], "image.resize": "aspect", "init.photos": 150}),
    "resnet18-netvlad": ("quick", _SMALL | {"model.clusters": 16, "model.pools": [1], "init.photos": 200}),
    "resnet18-gem": ("quick", _SMALL | {"model.head": "gem"}),
    "resnet18-gem-whitened": ("quick", _SMALL | {"model.head": "gem", "whitening.dim": 256}),
    "resnet18-random": ("quick", _SMALL | {"model.head": "gem", "init.weights": "random", "image.sizes": [96]}),
}
# In few dimensions, strangers come close by chance.
SHORTENED = {"dinov2-224": 24, "resnet18-gem": 10}
ROUNDS, GENERATED_TRIALS, GENERATED_CITIES, UNITS = 10, 150, 80, 10
# Most stores are the default's. A wrong street costs more, since the landmarks' trials outnumber the streets'.
DEFAULT_WEIGHT, STREET_WEIGHT, LATER_RESULT_WEIGHT = 4, 4, 0.4


def described(work: Path) -> Iterator[tuple[str, Photos, Photos]]:
    """Each model's landmarks and streets. The default suits itself to its photos, so it is made for each."""
    positions = read_positions(DATA / "london/train.csv")
    edge = np.quantile([easting for easting, _ in positions.values()], 0.4)
    landmarks, london = sorted(DATA.glob("landmarks/*/*")), [path for path, at in positions.items() if at[0] < edge]

    def rows(name: str, paths: Path | list[Path], config) -> dict[Path, np.ndarray]:
        root = DATA if isinstance(paths, list) else None
        store = open_store(extract(paths, out=work / name, root=root, config=config).store)
        return dict(zip(((root or paths) / name for name in store.names), store.descriptors[:], strict=True))

    fitted = [path for path in landmarks if path.parent.name not in HELD_OUT]
    points = np.array([positions[path] for path in london])
    for name in "default", *MODELS:
        if name == "default":
            of = rows("default-landmarks", DATA / "landmarks", LABEL_FREE) | rows("default-streets", london, LABEL_FREE)
        else:
            of = rows(name, landmarks + london, recipe(*MODELS[name]))
        classes = Photos(
            compact(np.array([of[path] for path in fitted])),
            np.array([path.parent.name for path in fitted]),
            None,
            np.array(fitted),
        )
        roads = Photos(compact(np.array([of[path] for path in london])), streets(points), points)
        sets = classes, roads.take(np.bincount(roads.places)[roads.places] >= 8)
        yield name, *sets
        if dim := SHORTENED.get(name):
            yield f"{name}-{dim}", *(each._replace(descriptors=unit(each.descriptors[:, -dim:])) for each in sets)


def examples(trial: Trial, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, bool, bool]]:
    """The figures of each query's best result and of a later one, whether it is right, and whether it is the best."""
    background = Background(trial.database.descriptors)
    for query, cosines in enumerate(trial.queries.descriptors @ trial.database.descriptors.T):
        nearest = np.argsort(-cosines)
        results = nearest[[0, int(len(nearest) ** rng.random())]]
        evidence = background.evidence(trial.queries.descriptors[query], nearest, results)
        if evidence.figures is not None and not evidence.is_copy.any():
            yield from zip(evidence.figures, trial.are_right(query, results), (True, False), strict=True)


def fit(figures: np.ndarray, right: np.ndarray, weights: np.ndarray) -> MLPClassifier:
    """On standardised figures, which the weights then take in."""
    mean, spread = figures.mean(axis=0), figures.std(axis=0)
    network = MLPClassifier([UNITS], "tanh", solver="lbfgs", alpha=3, max_iter=300, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # further steps gain nothing
        network.fit(np.float32((figures - mean) / spread), right, sample_weight=weights / weights.mean())
    network.coefs_[0] /= spread[:, None]
    network.intercepts_[0] -= mean @ network.coefs_[0]
    return network


def write_weights(network: MLPClassifier) -> None:
    def numbers(values: np.ndarray) -> str:
        return f"({', '.join(f'{value:.3f}' for value in values.ravel())})"

    rows = "".join(f"    {numbers(row)},  # {name}\n" for name, row in zip(FIGURES, network.coefs_[0], strict=True))
    Path(confidence_weights.__file__).write_text(
        '"""The weights of confidence, as `python -m eval.accuracy.confidence_fit` writes them."""\n\n'
        f"HIDDEN = (\n{rows})\nHIDDEN_BIAS = {numbers(network.intercepts_[0])}\n"
        f"OUTPUT = {numbers(network.coefs_[1])}\nBIAS = {network.intercepts_[1][0]:.3f}\n"
    )


def trials(work: Path, rng: np.random.Generator) -> Iterator[tuple[Trial, str, str]]:
    """Each with its model, and the kind of its photos."""
    for model, classes, roads in described(work):
        for _ in range(ROUNDS * (2 if model == "default" else 1)):
            yield from ((trial, model, "landmarks") for trial in landmark_trials(classes, rng))
            yield from ((trial, model, "streets") for trial in street_trials(roads, rng))
    yield from ((generated_trial(rng), "", "generated") for _ in range(GENERATED_TRIALS))
    for _ in range(GENERATED_CITIES):
        yield from ((trial, "", "generated streets") for trial in street_trials(generated_streets(rng), rng))


def main() -> None:
    work, rng = trained_models.parser(__doc__).parse_args().work / "confidence", np.random.default_rng(0)
    found = [(*each, *about) for trial, *about in trials(work, rng) for each in examples(trial, rng)]
    figures, right, is_best, models, kinds = map(np.array, zip(*found, strict=True))
    weights = np.select([models == "default", kinds == "generated streets"], [DEFAULT_WEIGHT, STREET_WEIGHT], 1)
    weights, allowed = weights * np.where(is_best, 1, LATER_RESULT_WEIGHT), kinds != "streets"
    write_weights(fit(figures[allowed], right[allowed], weights[allowed]))
    left_out = {}
    for model in filter(None, dict.fromkeys(models.tolist())):
        others = allowed & (models != model)
        chances = fit(figures[others], right[others], weights[others]).predict_proba(figures)[:, 1]
        parts = {kind: (models == model) & (kinds == kind) & is_best for kind in ("landmarks", "streets")}
        left_out[model] = {kind: sure_answers(chances[part], right[part]) for kind, part in parts.items()}
    record("confidence_fit", {"examples": int(allowed.sum()), "left_out": left_out})


if __name__ == "__main__":
    main()
