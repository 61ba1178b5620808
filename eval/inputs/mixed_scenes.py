"""A stand-in for a mixed album: small parts of the landmarks' photos, each seen three times.

Parts near a photo's edge show sky, sea, plants, crowds and pavements. So many scenes have others of their kind.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from eval.harness import DATA

SCENES, VIEWS = 800, 3
_SIZE, _LEAST_DETAIL = (224, 168), 3
_CORNERS = np.array([(-1, -0.75), (-1, 0.75), (1, 0.75), (1, -0.75)]) / 2


def mixed_scenes(folder: Path) -> list[Path]:
    """Their files, as `folder/CLASS/SCENE-VIEW.jpg`. They are written once."""
    sources, paths = sorted(DATA.glob("landmarks/*/*")), []
    for scene, source in enumerate(np.random.default_rng(0).permutation(sources)[:SCENES]):
        own = [folder / source.parent.name / f"{scene}-{view}.jpg" for view in range(VIEWS)]
        if not own[-1].exists():
            own[0].parent.mkdir(parents=True, exist_ok=True)
            for path, view in zip(own, _views(Image.open(source).convert("RGB"), scene), strict=True):
                view.save(path, quality=90)
        paths += own
    return paths


def _views(photo: Image.Image, seed: int) -> list[Image.Image]:
    rng = np.random.default_rng(seed)
    for _ in range(20):
        width = rng.uniform(0.22, 0.4) * max(photo.size)
        reach = np.minimum(width * np.array([0.75, 0.6]), np.array(photo.size) / 2)
        centre = reach + rng.beta(0.3, 0.3, 2) * (photo.size - 2 * reach)
        views = [_view(photo, centre, width, rng) for _ in range(VIEWS)]
        if min(np.abs(np.diff(np.asarray(view.convert("L"), float))).mean() for view in views) > _LEAST_DETAIL / 2:
            break
    return views


def _view(photo: Image.Image, centre: np.ndarray, width: float, rng: np.random.Generator) -> Image.Image:
    """The camera pans, zooms and tilts a little, and meters the light again."""
    corners = (_CORNERS * np.exp(rng.uniform(-0.3, 0.3)) + rng.uniform(-0.1, 0.1, (4, 2))) * width
    corners += centre + rng.uniform(-0.35, 0.35, 2) * width * (1, 0.6)
    corners += (-corners.min(axis=0)).clip(min=0) - (corners.max(axis=0) - photo.size).clip(min=0)
    view = photo.transform(_SIZE, Image.Transform.QUAD, corners.ravel().tolist(), Image.Resampling.BICUBIC)
    for change in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
        view = change(view).enhance(rng.uniform(0.8, 1.2))
    return view
