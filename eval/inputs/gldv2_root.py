"""A generated Google Landmarks v2 root of any size, whose photos are links to a few."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from landmark_retrieval.data import gldv2_training

_COMMONS = "http://commons.wikimedia.org/wiki/Category:"
_LINKS_PER_FILE = 30_000  # ext4 allows 65,000


def write_gldv2_root(folder: Path, photos: int, classes: int, *, size: int = 64, seed: int = 0) -> Path:
    """Write Google's layout: both lists, the categories, and `photos` hard links to noise of `size` pixels.

    Class sizes are long-tailed, as the real ones are. No class is an Oxford or Paris landmark.
    """
    random = np.random.default_rng(seed)
    weights = random.lognormal(sigma=1.3, size=classes)
    sizes = 1 + random.multinomial(photos - classes, weights / weights.sum())
    # An odd multiplier permutes the 64-bit integers, so the ids are scattered and distinct.
    ids = np.arange(1, photos + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    _write_lists(folder / "metadata", np.split(ids, np.cumsum(sizes)[:-1]))
    originals = [folder / "originals" / f"{i}.jpg" for i in range(max(61, photos // _LINKS_PER_FILE))]
    originals[0].parent.mkdir()
    for path in originals:
        noise = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        noise.resize((size, size)).save(path)
    _link(folder / "train", np.sort(ids), [str(path) for path in originals])
    return folder


def _write_lists(folder: Path, members: list[np.ndarray]) -> None:
    folder.mkdir(parents=True)
    with (
        (folder / gldv2_training.CLEAN).open("w") as clean,
        (folder / gldv2_training.FULL).open("w") as full,
        (folder / gldv2_training.CATEGORIES).open("w") as categories,
    ):
        clean.write("landmark_id,images\n")
        full.write("id,url,landmark_id\n")
        categories.write("landmark_id,category\n")
        for landmark, numbers in enumerate(members):
            ids = [f"{number:016x}" for number in numbers.tolist()]
            clean.write(f"{landmark},{' '.join(ids)}\n")
            full.writelines(f"{i},https://example.org/commons/a/ab/A_photo_{i}.jpg,{landmark}\n" for i in ids)
            categories.write(f'{landmark},"{_COMMONS}Ch%C3%A2teau_{landmark},_Somewhere"\n')


def _link(folder: Path, ids: np.ndarray, originals: list[str]) -> None:
    made = set()
    for position, number in enumerate(ids):
        name = gldv2_training.photo_name(f"{number:016x}")
        if (leaf := name[:5]) not in made:
            (folder / leaf).mkdir(parents=True)
            made.add(leaf)
        os.link(originals[position % len(originals)], f"{folder}/{name}")
