from collections import Counter

import numpy as np

from landmark_retrieval.training.augmentation import Augmentation


def test_tilting_and_recolouring_are_drawn_independently(monkeypatch):
    augmentation, applied, counts = Augmentation(16), [], Counter()
    import albumentations

    for name in "Perspective", "ColorJitter":
        monkeypatch.setattr(
            getattr(albumentations, name), "apply", lambda _, x, name=name, **k: applied.append(name) or x
        )
    for seed in range(200):
        augmentation(np.zeros((16, 16, 3), np.uint8), seed)
        counts[tuple(applied)] += 1
        applied.clear()
    assert len(counts) == 4 and min(counts.values()) > 30
