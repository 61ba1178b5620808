"""Fit the weights of confidence on half of the landmarks' classes, over eleven models, and on generated descriptors.

The landmarks serve twice: as they are, and cut into mixed scenes. It rewrites ranking/confidence_weights.py, and
records how each model fares when it is left out of the fit. The west of london/train only checks the result: its
terms allow no shipped weights to be fitted on it.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from eval.accuracy import trained_models
from eval.accuracy.confidence_trials import (
    HELD_OUT,
    Photos,
    Trial,
    compact,
    crowded_trials,
    landmark_trials,
    read_positions,
    scene_trials,
    stored,
    street_trials,
    streets,
    sure_answers,
)
from eval.accuracy.generated_places import generated_streets, generated_trial
from eval.harness import DATA, record
from eval.inputs.generated_stores import unit
from eval.inputs.london_drives import UNCLEAR, drives
from eval.inputs.mixed_scenes import mixed_scenes
from landmark_retrieval import extract, recipe
from landmark_retrieval.config.recipes import LABEL_FREE
from landmark_retrieval.ranking import confidence_weights
from landmark_retrieval.ranking.evidence import FIGURES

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
ROUNDS, GENERATED_TRIALS, GENERATED_CITIES, UNITS = 6, 150, 120, 16
# Most stores are the default's. A wrong street costs more, since the landmarks' trials outnumber the streets'.
DEFAULT_WEIGHT, STREET_WEIGHT, LATER_RESULT_WEIGHT = 4, 8, 0.4
# Two scenes cut from one landmark are the hardest strangers, but some of them do show the same thing.
SAME_LANDMARK_WEIGHT = 0.6
_DISTRICT = 300  # metres. One drive may pass through all its streets, so only the longest is taken


class Sets(NamedTuple):
    landmarks: Photos
    scenes: Photos
    streets: Photos

    def trials(self, rng: np.random.Generator) -> Iterator[tuple[Trial, str]]:
        """Each with the kind of its photos."""
        for kind, photos, draw in zip(self._fields, self, (landmark_trials, scene_trials, street_trials), strict=True):
            yield from ((trial, kind) for trial in draw(photos, rng))
        yield from ((trial, "landmarks") for trial in crowded_trials(self.landmarks, self.scenes, rng))


def described(work: Path) -> Iterator[tuple[str, Sets]]:
    """Each model's sets. The default suits itself to its photos, so it is made anew for the streets."""
    positions = read_positions(DATA / "london/train.csv")
    edge = np.quantile([easting for easting, _ in positions.values()], 0.4)
    landmarks, london = sorted(DATA.glob("landmarks/*/*")), [path for path, at in positions.items() if at[0] < edge]
    scenes = [path for path in mixed_scenes(work / "mixed-photos") if path.parent.name not in HELD_OUT]
    points = np.array([positions[path] for path in london])
    roads = streets(points)
    sides, districts = drives(london, points, roads), streets(points, _DISTRICT)
    clear = sides != UNCLEAR
    longest = [np.bincount(roads[clear & (districts == each)]).argmax() for each in np.unique(districts[clear])]

    def made(name: str, paths: Path | list[Path], root: Path | None = DATA, **options) -> Path:
        return extract(paths, out=work / name, root=root, **options).store

    def sets(both: Photos, city: Photos) -> Sets:
        album = _rows(both, scenes)
        return Sets(
            _rows(both, [path for path in landmarks if path.parent.name not in HELD_OUT]),
            replace(album, places=np.array([path.name.split("-")[0] for path in album.paths]), groups=album.places),
            replace(_rows(city, london), places=roads, positions=points, groups=sides).take(np.isin(roads, longest)),
        )

    for name in "default", *MODELS:
        if name == "default":
            classes = made("default-landmarks", DATA / "landmarks", None, config=LABEL_FREE)
            city = made("default-streets", london, config=LABEL_FREE)
        else:
            classes = city = made(name, landmarks + london, config=recipe(*MODELS[name]))
        both, city = stored(classes, made(f"{name}-mixed", scenes, work / "mixed-photos", model=classes)), stored(city)
        yield name, sets(both, city)
        if dim := SHORTENED.get(name):
            yield f"{name}-{dim}", sets(*(_last_values(each, compact(each.descriptors), dim) for each in (both, city)))
        if dim := both.token_dim:
            yield f"{name}-token", sets(*(_last_values(each, each.descriptors, dim) for each in (both, city)))


def _rows(photos: Photos, paths: list[Path]) -> Photos:
    row = {path: index for index, path in enumerate(photos.paths)}
    return photos.take(np.array([row[path.resolve()] for path in paths]))


def _last_values(photos: Photos, descriptors: np.ndarray, count: int) -> Photos:
    return replace(photos, descriptors=unit(descriptors[:, -count:]), token_dim=0)


def weight(trial: Trial, query: int, row: int) -> float:
    """What it counts for that `row` is a right or a wrong result."""
    are_scenes = trial.database.groups is not None and trial.database.positions is None
    is_doubtful = are_scenes and trial.database.groups[row] == trial.queries.groups[query]
    return SAME_LANDMARK_WEIGHT if is_doubtful and not trial.are_right(query, row) else 1


def examples(trial: Trial, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, bool, bool, float]]:
    """For each query's best result and a later one: the figures, whether it is right and the best, and its weight."""
    for query, rows, _, background in trial.searched():
        results = rows[[0, int(len(rows) ** rng.random())]]
        evidence = background.evidence(trial.queries.descriptors[query], rows, results)
        if evidence.figures is not None and not evidence.is_copy.any():
            weights = weight(trial, query, results[0]), LATER_RESULT_WEIGHT * weight(trial, query, results[1])
            yield from zip(evidence.figures, trial.are_right(query, results), (True, False), weights, strict=True)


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
        "# fmt: off\n# ruff: noqa: E501\n"
        f"HIDDEN = (\n{rows})\nHIDDEN_BIAS = {numbers(network.intercepts_[0])}\n"
        f"OUTPUT = {numbers(network.coefs_[1])}\nBIAS = {network.intercepts_[1][0]:.3f}\n"
    )


def trials(work: Path, rng: np.random.Generator) -> Iterator[tuple[Trial, str, str]]:
    """Each with its model, and the kind of its photos."""
    for model, sets in described(work):
        for _ in range(ROUNDS * (4 if model == "default" else 1)):
            yield from ((trial, model, kind) for trial, kind in sets.trials(rng))
    yield from ((generated_trial(rng), "", "generated") for _ in range(GENERATED_TRIALS))
    for _ in range(GENERATED_CITIES):
        yield from ((trial, "", "generated streets") for trial in street_trials(generated_streets(rng), rng))


def main() -> None:
    work, rng = trained_models.parser(__doc__).parse_args().work / "confidence", np.random.default_rng(0)
    found = [(*each, *about) for trial, *about in trials(work, rng) for each in examples(trial, rng)]
    figures, right, is_best, weights, models, kinds = map(np.array, zip(*found, strict=True))
    weights *= np.select([models == "default", kinds == "generated streets"], [DEFAULT_WEIGHT, STREET_WEIGHT], 1)
    allowed = kinds != "streets"
    write_weights(fit(figures[allowed], right[allowed], weights[allowed]))
    left_out = {}
    for model in filter(None, dict.fromkeys(models.tolist())):
        others = allowed & (models != model)
        chances = fit(figures[others], right[others], weights[others]).predict_proba(figures)[:, 1]
        parts = {kind: (models == model) & (kinds == kind) & is_best for kind in Sets._fields}
        left_out[model] = {kind: sure_answers(chances[part], right[part]) for kind, part in parts.items()}
    record("confidence_fit", {"examples": int(allowed.sum()), "left_out": left_out})


if __name__ == "__main__":
    main()
