"""How reliable confidence is, and the GAP of `recognise`, with half of the places taken out of the database.

    python -m eval.accuracy.confidence_check default vgg16-best

Nothing here was used to fit the weights. Each set is described once, and each case is drawn from it many times.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from eval.accuracy import reliability_diagram, trained_models
from eval.accuracy.confidence_trials import (
    HELD_OUT,
    UNTRAINED,
    Photos,
    Trial,
    draw,
    read_positions,
    stored,
    streets,
    sure_answers,
    with_repeats,
)
from eval.accuracy.remembered_matching import RememberedMatching
from eval.harness import DATA, read, record
from landmark_retrieval import Describer, extract, load
from landmark_retrieval.benchmarks.metrics import average_precision
from landmark_retrieval.ranking.confidence import confidence, with_local_matches
from landmark_retrieval.ranking.recognition import recognise_descriptors

DRAWS = 20
OWN_MODELS = {"20 photos of landmarks, own model": 4, "one landmark, own model": 1}
BINS = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97])

Draw = Callable[[np.random.Generator], Trial]


def holidays(store: Path, model: Path | None) -> Trial:
    photos = stored(extract(DATA / "holidays/jpg", out=store, model=model).store)
    scenes, views = np.divmod([int(path.stem) for path in photos.paths], 100)
    photos = replace(photos, places=scenes)
    return Trial(photos.take(views != 0), photos.take(views == 0))


def london(store: Path, model: Path | None) -> Trial:
    test = DATA / "london/test"
    extract(test / "database", out=store, model=model)
    photos = stored(store, extract(test / "queries", out=f"{store}-queries", model=store).store)
    known = read_positions(test / "database.csv") | read_positions(test / "queries.csv")
    positions, is_query = np.array([known[path] for path in photos.paths]), photos.places == "queries"
    photos = replace(photos, places=streets(positions), positions=positions)
    return Trial(photos.take(~is_query), photos.take(is_query))


def landmarks(store: Path, model: Path | None) -> Photos:
    """A model that was trained on landmarks is shown only the classes that it has not seen."""
    given = [DATA / "landmarks" / each for each in UNTRAINED] if model else DATA / "landmarks"
    photos = stored(extract(given, out=store, model=model).store)
    return photos.take(np.isin(photos.places, HELD_OUT))


def halved(whole: Trial, rng: np.random.Generator) -> Trial:
    places = rng.permutation(np.unique(whole.database.places))
    return whole._replace(database=whole.database.take(np.isin(whole.database.places, places[::2])))


def reduced(whole: Trial, rng: np.random.Generator, places: int | None = None) -> Trial:
    """Twenty photos of any or of so many `places`. Half of the queries have a right photo among them."""
    order = rng.permutation(np.unique(whole.database.places))
    rows = rng.permutation(np.flatnonzero(np.isin(whole.database.places, order[:places])))[:20]
    trial = whole._replace(database=whole.database.take(rows))
    present = np.flatnonzero([trial.are_right(query, np.s_[:]).any() for query in range(len(trial.queries.places))])
    absent = np.flatnonzero(~np.isin(trial.queries.places, trial.database.places))
    count = min(len(present), len(absent))
    asked = np.concatenate([rng.permutation(each)[:count] for each in (present, absent)])
    return trial._replace(queries=trial.queries.take(asked))


def cases(work: Path, name: str, model: Path | None) -> Iterator[tuple[str, Draw, RememberedMatching]]:
    stores = {kind: work / f"{name}-{kind.__name__}" for kind in (holidays, landmarks, london)}
    scenes, classes, roads = (kind(store, model) for kind, store in stores.items())
    half = len(set(classes.places)) // 2
    by_store: list[dict[str, Draw]] = [
        {
            "Holidays-402": lambda rng: halved(scenes, rng),
            "20 photos of Holidays-402": lambda rng: reduced(scenes, rng),
        },
        {
            "landmarks": lambda rng: draw(classes, [20] * half, 160, rng),
            "landmarks, 2 photos each": lambda rng: draw(classes, [2] * half, 160, rng),
            "landmarks, with repeats": lambda rng: with_repeats(draw(classes, [5] * half, 160, rng), rng),
            "20 photos of landmarks": lambda rng: draw(classes, [5] * 4, 160, rng),
            "one landmark": lambda rng: draw(classes, [20], 160, rng),
        },
        {
            "London-686": lambda rng: halved(roads, rng),
            "20 photos of London-686": lambda rng: reduced(roads, rng),
            "one street of London-686": lambda rng: reduced(roads, rng, 1),
        },
    ]
    for store, draws in zip(stores.values(), by_store, strict=True):
        matching = RememberedMatching(store)
        yield from ((case, make, matching) for case, make in draws.items())


def best_results(trial: Trial, matching: RememberedMatching | None) -> Iterator[tuple[float, bool, float]]:
    """The confidence of each query's best result, whether it is right, and its cosine."""
    for query, rows, cosines, background in trial.searched():
        order, agreements = matching(trial, query, rows) if matching else (np.zeros(1, int), None)
        chances = confidence(background.evidence(trial.queries.descriptors[query], rows, rows[order[:1]]))
        chances = with_local_matches(chances, order[:1], agreements) if matching else chances
        yield chances[0], trial.are_right(query, rows[order[0]]), cosines[order[0]]


def with_own_models(work: Path, places: int) -> Iterator[tuple[Trial, RememberedMatching]]:
    """Twenty photos of so many landmarks, with the model that `extract` makes from those photos alone."""
    classes = landmarks(work / "default-landmarks", None)
    for seed in range(DRAWS // 2):
        trial = draw(classes, [20 // places] * places, 24, np.random.default_rng(seed))
        store = extract(list(trial.database.paths), out=work / f"own-{places}-{seed}", root=DATA).store
        describe = Describer(load(store)).describe
        described = (replace(photos, descriptors=describe(list(photos.paths))) for photos in trial)
        yield Trial(*described), RememberedMatching(store)


def reliabilities(trials: Iterable[tuple[Trial, RememberedMatching]]) -> dict:
    """By descriptors alone, and as `local` with local matching."""
    plain, matched = [], []
    for trial, matching in trials:
        plain += best_results(trial, None)
        matched += best_results(trial, matching)
    return reliability(plain) | {"local": reliability(matched)}


def reliability(found: list[tuple[float, bool, float]]) -> dict:
    chances, right, cosines = map(np.array, zip(*found, strict=True))
    bins = np.digitize(chances, BINS)
    members = (bins == number for number in np.unique(bins))
    diagram = [[round(chances[each].mean(), 4), round(right[each].mean(), 4), int(each.sum())] for each in members]
    reach = {"confidence": reach_at_90(chances, right), "cosine": reach_at_90(cosines, right)}
    return {**sure_answers(chances, right), "diagram": diagram, "best_threshold": reach}


def reach_at_90(scores: np.ndarray, right: np.ndarray) -> float:
    """The largest share of the right answers that any threshold, chosen with the labels, keeps at 90% precision."""
    found = np.cumsum(right[np.argsort(-scores)])
    return round(found[found >= 0.9 * np.arange(1, len(found) + 1)].max(initial=0) / found[-1], 4)


def literal_gap(guesses: list[tuple[float, bool]], positives: int) -> float:
    total, found = 0.0, 0
    for rank, (_, is_right) in enumerate(sorted(guesses, key=lambda guess: -guess[0]), 1):
        found += is_right
        total += is_right * found / rank
    return total / positives


def gaps(trial: Trial) -> list[float]:
    """That of `recognise`, and that of the nearest photo's label with its cosine."""
    labels, truth = trial.database.places.astype(str).tolist(), trial.queries.places.astype(str)
    found = recognise_descriptors(
        trial.queries.descriptors, trial.database.descriptors, labels, trial.database.token_dim
    )
    ours = [each[:2] for each in found]
    cosines = trial.queries.descriptors @ trial.database.descriptors.T
    nearest = [(labels[row.argmax()], row.max()) for row in cosines]
    scores, positives = [], int(np.isin(truth, labels).sum())
    for guesses in ours, nearest:
        right, chances = truth == [label for label, _ in guesses], np.array([chance for _, chance in guesses])
        scores.append(average_precision(np.flatnonzero(right[np.argsort(-chances, kind="stable")]), positives))
        assert np.isclose(scores[-1], literal_gap(list(zip(chances, right, strict=True)), positives))
    return scores


def recognition(trials: list[Trial]) -> dict[str, float]:
    ours, nearest = 100 * np.array([gaps(trial) for trial in trials]).T
    return {
        "recognise": ours.mean(),
        "cosine": nearest.mean(),
        "won": int((ours > nearest).sum()),
        "lost": int((ours < nearest).sum()),
    }


def main() -> None:
    parser = trained_models.parser(__doc__)
    parser.add_argument("models", nargs="+", choices=["default", "vgg16-best"])
    given, results = parser.parse_args(), (read("confidence") or {}).get("models", {})
    for name in given.models:
        model = given.work / f"train-{name}" if name != "default" else None
        if model and not model.exists():
            trained_models.make(given.work, model.name)
        results[name] = {}
        for case, make, matching in cases(given.work / "confidence", name, model):
            trials = [make(np.random.default_rng(seed)) for seed in range(DRAWS)]
            trials = [trial for trial in trials if len(trial.queries.places)]
            results[name][case] = reliabilities((trial, matching) for trial in trials)
            if case in ("Holidays-402", "landmarks", "landmarks, 2 photos each"):
                results[name][case]["gap"] = recognition(trials)
        for case, places in {} if model else OWN_MODELS.items():
            results[name][case] = reliabilities(with_own_models(given.work / "confidence", places))
    record("confidence", {"draws": DRAWS, "models": results})
    reliability_diagram.plot(results)


if __name__ == "__main__":
    main()
