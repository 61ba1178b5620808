"""What whitening does to untrained VGG16, fitted on 1,000, 2,000 and 3,589 street photos: on streets, and elsewhere."""

import numpy as np
import torch

from eval.accuracy.london_models import PARTS, TRAIN, from_cache, score_descriptors, sharing_cache
from eval.accuracy.trained_models import parser
from eval.harness import DATA, record
from landmark_retrieval import Describer, compare, init, load, recipe
from landmark_retrieval.benchmarks.metrics import average_precision, places
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.models.whitening import DEFAULT_DIM, fit_whitening

COUNTS = 1000, 2000, 3589


def landmarks_map(descriptors, labels):
    """With every photo as a query against the rest."""
    similarities = (descriptors @ descriptors.T).fill_diagonal_(-torch.inf).numpy()
    right = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool)
    ranks = (np.sort(places(row, np.flatnonzero(own))) for row, own in zip(similarities, right, strict=True))
    return 100 * np.mean([average_precision(found, len(found)) for found in ranks])


def main():
    work = parser(__doc__).parse_args().work
    config = sharing_cache(recipe("places-vgg16"), work)
    model = load(init(TRAIN.with_suffix(""), out=work / "init-places-vgg16", config=config).model)
    streets, test = from_cache(model, config, TRAIN), {k: from_cache(model, config, v) for k, v in PARTS.items()}
    streets = streets[np.random.default_rng(0).permutation(len(streets))].half()
    data = read_labelled(DATA / "landmarks")
    landmarks = torch.from_numpy(Describer(model).describe([data.path(photo) for photo in range(len(data))]))
    plain = score_descriptors(test)
    rows = [{"dim": model.dim, "recall": plain.map, "landmarks": landmarks_map(landmarks, data.labels)}]
    samples = [("London", streets[:count]) for count in COUNTS] + [("landmarks", landmarks.half())]
    for source, sample in samples:
        for of_places in False, True:
            dim = min(DEFAULT_DIM, 3 * len(sample) // 4)
            whitening = fit_whitening(sample, dim, torch.device("cpu"), of_places)
            row = {"source": source, "photos": len(sample), "of_places": of_places, "dim": dim}
            if source == "London":
                scored = score_descriptors({option: whitening(rows) for option, rows in test.items()})
                gain = compare(plain, scored).differences[0]
                row |= {"recall": scored.map, "difference": gain.difference, "paired_interval": gain.interval}
            rows.append(row | {"landmarks": landmarks_map(whitening(landmarks), data.labels)})
    record("whitening_rule", {"rows": rows})


if __name__ == "__main__":
    main()
