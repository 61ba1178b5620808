"""Finding the photo that a small detail was cut from, among ROxford-775, with the default recipe.

A detail spans a fifth to a third of its photo's sides, and is warped and recoloured.
"""

import numpy as np
from PIL import Image

from eval.accuracy.label_free import store_of
from eval.accuracy.trained_models import parser
from eval.harness import record
from landmark_retrieval import open_store, search

COUNT = 80


def cut_detail(image: Image.Image, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Its pixels, and its box in the photo."""
    side = rng.uniform(0.2, 1 / 3)
    corner = rng.uniform(0.15, 0.85 - side, 2)
    corners = corner + side * (np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) + rng.uniform(-0.08, 0.08, (4, 2)))
    size, quadrilateral = tuple(int(side * each) for each in image.size), (corners * image.size).ravel().tolist()
    pixels = np.asarray(image.transform(size, Image.Transform.QUAD, quadrilateral, Image.Resampling.BILINEAR)) / 255
    pixels = (pixels ** rng.uniform(0.7, 1.4) * rng.uniform(0.85, 1.1, 3)).clip(0, 1)
    return pixels, np.r_[corner, corner + side] * (image.size * 2)


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union."""
    common = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(min=0))
    return float(common / (np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - common))


def main():
    store = open_store(store_of("balanced", "roxford5k", parser(__doc__).parse_args().work / "label-free"))
    rng, rows = np.random.default_rng(0), {}
    names = rng.choice(store.names, COUNT, replace=False).tolist()
    cuts = [cut_detail(Image.open(f"{store.root}/{name}").convert("RGB"), rng) for name in names]
    for rerank in "none", "local":
        ranks, overlaps = [], []
        results = search(store, [pixels for pixels, _ in cuts], rerank=rerank).results
        for name, (_, box), matches in zip(names, cuts, results, strict=True):
            ranks.append(next((rank for rank, match in enumerate(matches, 1) if match.name == name), np.inf))
            overlaps += [overlap(np.array(match.box), box) for match in matches if match.name == name and match.box]
        recall = {str(k): 100 * float(np.mean(np.array(ranks) <= k)) for k in (1, 10)}
        rows[rerank] = {"recall": recall, "boxes": len(overlaps), "overlap": np.median(overlaps) if overlaps else None}
    record("details", {"details": COUNT, "rows": rows})


if __name__ == "__main__":
    main()
