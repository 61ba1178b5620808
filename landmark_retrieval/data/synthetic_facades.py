"""Synthetic photos of made-up buildings, under changes of viewpoint, light and occlusion."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from landmark_retrieval.files import written_aside

_CANVAS = 512
# Buildings share a few materials, so that colour alone does not tell them apart.
_WALLS = (214, 196, 160), (176, 104, 80), (188, 186, 178), (226, 214, 190)
_TRIMS = (244, 240, 228), (112, 96, 82), (150, 140, 124)
_GLASS = (38, 48, 62), (74, 104, 128)


def write_facades(folder: Path, buildings: range, views: int) -> None:
    """Write a folder of `views` photos for each building. A building's number decides its looks."""
    for number in buildings:
        if (folder / f"building_{number:03}" / f"view_{views - 1}.jpg").exists():
            continue
        rng = np.random.default_rng(number)
        building = draw_building(rng)
        for view in range(views):
            with written_aside(folder / f"building_{number:03}" / f"view_{view}.jpg") as aside:
                photograph(building, rng).save(aside, "JPEG", quality=90)


def sample_facades(count: int, size: int = 256) -> list[np.ndarray]:
    """One upright photo of each of `count` buildings, always the same, as (size, size, 3) uint8."""
    return [np.array(photograph(draw_building(rng), rng, size)) for rng in map(np.random.default_rng, range(count))]


def draw_building(rng: np.random.Generator) -> Image.Image:
    """An elevation on a transparent canvas: symmetric wings, each with its own windows and roof."""
    image = Image.new("RGBA", (_CANVAS, _CANVAS))
    draw = ImageDraw.Draw(image)
    wall, trim, glass = (colours[rng.integers(len(colours))] for colours in (_WALLS, _TRIMS, _GLASS))
    for half_width in rng.uniform(190, 240), rng.uniform(50, 120):
        left, right, top = 256 - half_width, 256 + half_width, rng.uniform(110, 220)
        roof = rng.integers(3)
        if roof == 0:
            draw.polygon([(left - 8, top), (256, top - rng.uniform(30, 80)), (right + 8, top)], trim)
        elif roof == 1:
            draw.pieslice((256 - half_width / 2, top - 80, 256 + half_width / 2, top + 80), 180, 360, trim)
        else:
            for x in np.arange(left, right - 12, 26):
                draw.rectangle((x, top - 16, x + 14, top), wall)
        draw.rectangle((left, top, right, 470), wall, trim, 4)
        bays = np.linspace(left, right, max(2, round(2 * half_width / rng.uniform(38, 75))) + 1)
        floors = np.linspace(top, 470, rng.integers(3, 6))
        for ceiling in floors[:-1]:
            draw.line((left, ceiling, right, ceiling), trim, int(rng.integers(2, 10)))
            style, margin = int(rng.integers(5)), rng.uniform(0.14, 0.3, 2)
            cell = np.array([bays[1] - bays[0], floors[1] - floors[0]])
            for x in bays[:-1]:
                corner = np.array([x, ceiling])
                _draw_window(draw, style, (*(corner + cell * margin), *(corner + cell * (1 - margin))), glass, trim)
    return image


def _draw_window(draw: ImageDraw.ImageDraw, style: int, box: tuple, glass: tuple, trim: tuple) -> None:
    x1, y1, x2, y2 = box
    middle, shoulder = (x1 + x2) / 2, y1 + (y2 - y1) / 3
    if style == 0:
        draw.ellipse(box, glass, trim, 3)
    elif style == 1:
        draw.polygon([(x1, y2), (x1, shoulder), (middle, y1), (x2, shoulder), (x2, y2)], glass, trim, 3)
    elif style == 2:
        draw.ellipse((x1, y1, x2, 2 * shoulder - y1), glass, trim, 3)
        draw.rectangle((x1, shoulder, x2, y2), glass, trim, 3)
    else:
        draw.rectangle(box, glass, trim, 3)
        if style == 3:
            draw.line([(middle, y2), (middle, y1), (middle, shoulder), (x1, shoulder), (x2, shoulder)], trim, 3)


def photograph(building: Image.Image, rng: np.random.Generator, size: int = 256) -> Image.Image:
    """The building from a random viewpoint, behind trees and passers-by, in random light."""
    scene = Image.new("RGBA", building.size, tuple(rng.integers((110, 150, 190), (210, 220, 255)).tolist()))
    ImageDraw.Draw(scene).rectangle((0, 465, _CANVAS, _CANVAS), tuple(rng.integers(80, 130, 3).tolist()))
    scene.alpha_composite(building)
    reach = rng.uniform(150, 215)
    centre = rng.uniform(reach + 40, _CANVAS - reach - 40 + 1, 2)
    corners = centre + reach * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) + rng.uniform(-40, 40, (4, 2))
    view = scene.convert("RGB").transform(
        (size, size), Image.Transform.QUAD, corners.flatten().tolist(), Image.Resampling.BILINEAR
    )
    draw = ImageDraw.Draw(view)
    for x, y in rng.uniform((0, 0.45 * size), (size, 0.85 * size), (rng.integers(3), 2)):
        draw.line((x, y, x, size), (70, 52, 36), 6)
        for leaf in rng.normal((x, y), size / 14, (70, 2)):
            draw.ellipse((*(leaf - 6), *(leaf + 6)), tuple(rng.integers((20, 70, 20), (80, 150, 70)).tolist()))
    for x, y in rng.uniform((0, 0.75 * size), (size, 0.92 * size), (rng.integers(7), 2)):
        draw.rounded_rectangle((x - 9, y, x + 9, size + 20), 7, tuple(rng.integers(0, 230, 3).tolist()))
        draw.ellipse((x - 6, y - 13, x + 6, y), (196, 150, 120))
    pixels = np.asarray(view.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))) / 255
    light = (
        rng.uniform(0.5, 1.15)
        * rng.uniform(0.88, 1.12, 3)
        * np.linspace(rng.uniform(0.75, 1.1), rng.uniform(0.75, 1.1), size)[:, None]
    )
    pixels = pixels ** rng.uniform(0.8, 1.3) * light + rng.normal(0, 0.015, pixels.shape)
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))
