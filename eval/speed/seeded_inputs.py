"""Generated JPEGs and recipes with random weights, so that a benchmark needs no network and no data."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from eval.speed.gpu_feeding import SHAPES
from landmark_retrieval import Config, Model, Runtime, init, load, recipe
from landmark_retrieval.data.synthetic_facades import draw_building, photograph
from landmark_retrieval.threads import cores, threaded_map

_DISTINCT_CLASSES, _DISTINCT_OF_A_SHAPE = 32, 8
# DINOv2 starts with its blocks scaled to nothing, which would give every photo the same class token.
_ACTIVE_BLOCKS = {"init_values": 0.3}
_CHANGES = {"paper": {"init.photos": 32}, "balanced": {"model.backbone_options": _ACTIVE_BLOCKS}}
_TINY = {
    "paper": {"model.backbone": "vgg11", "model.clusters": 4, "image.sizes": [48]},
    "balanced": {
        "model.backbone_options": _ACTIVE_BLOCKS | {"depth": 2, "embed_dim": 48, "img_size": 56},
        "model.clusters": 4,
        "model.local_dim": 16,
        "image.sizes": [84],
        "train.size": 56,
        "train.frozen": 1,
    },
}


def seeded_recipe(name: str, tiny: bool, changes: dict | None = None) -> Config:
    """`paper` or `balanced`, with random weights and no whitening. A `tiny` one is for rehearsals."""
    random = {"init.weights": "random", "whitening.dim": 0}
    return recipe(name, random | _CHANGES[name] | (_TINY[name] if tiny else {}) | (changes or {}))


def seeded_model(photos: Path, config: Config, runtime: Runtime) -> Model:
    """The model that `init` makes from a folder."""
    with tempfile.TemporaryDirectory() as folder:
        return load(init(photos, out=folder, config=config, runtime=runtime).model)


def write_labelled(folder: Path, classes: int, tiny: bool) -> Path:
    """A folder for each class, with four 1,024 × 768 JPEGs of about 250 kB. Later classes are links to the first."""
    size = (128, 96) if tiny else (1024, 768)
    plan = {
        folder / f"{label:04}/{view}.jpg": (label % _DISTINCT_CLASSES, view, size)
        for label in range(classes)
        for view in range(4)
    }
    _write(plan)
    return folder


def write_mixed_shapes(folder: Path, count: int, tiny: bool) -> Path:
    """JPEGs of 1,024 px, with the shapes of Oxford's photos in their proportions, in random order."""
    counted = (map(int, entry.replace("x", ":").split(":")) for entry in SHAPES["Oxford-845"].split())
    unit, rng = 4 if tiny else 32, np.random.default_rng(0)
    sizes = [(unit * across, unit * down) for across, down, photos in counted for _ in range(photos)]
    order = np.resize(rng.permutation(len(sizes)), count)
    _write({folder / f"{at:05}.jpg": (at % _DISTINCT_OF_A_SHAPE, 0, sizes[each]) for at, each in enumerate(order)})
    return folder


def _write(plan: dict[Path, tuple[int, int, tuple[int, int]]]) -> None:
    """Write each (building, view, size) once, and link the other paths that have it."""

    def draw(photo: tuple[int, int, tuple[int, int]]) -> None:
        building, view, size = photo
        rng = np.random.default_rng([building, view, *size])
        scene = photograph(draw_building(np.random.default_rng(building)), rng).resize(size)
        pixels = np.asarray(scene) + rng.integers(-8, 9, (size[1], size[0], 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(originals[photo], quality=90)

    for folder in {path.parent for path in plan}:
        folder.mkdir(parents=True)
    originals = {photo: path for path, photo in plan.items()}
    list(threaded_map(draw, originals, cores(), len(originals)))
    for path, photo in plan.items():
        if path != originals[photo]:
            path.hardlink_to(originals[photo])
