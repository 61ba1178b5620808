"""From a photo as people have it to the pixels that a model is shown."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos import colour
from landmark_retrieval.errors import UserError

MAX_PIXELS = 256_000_000
# Pillow's own guard would warn from 89 megapixels, below today's phone cameras.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Box = tuple[float, float, float, float]
Source = str | Path | Image.Image | np.ndarray | torch.Tensor


@dataclass(frozen=True)
class Photo:
    """A photo, and which part of it to look at.

    Args:
        source: A path, a Pillow image, an (H, W, C) or (H, W) array, or a (C, H, W) tensor. Arrays and
            tensors are RGB, as uint8 or as floats from 0 to 1.
        box: x1, y1, x2, y2 in pixels, after any turn.
        as_stored: Ignore the file's EXIF orientation and colour profile, as benchmark protocols do.
        turns: Quarter turns clockwise.
    """

    source: Source
    box: Box | None = None
    as_stored: bool = False
    turns: int = 0


PhotoLike = Photo | Source


class Views(NamedTuple):
    """One photo at each resolution, as (H, W, 3) uint8, and its width and height as stored."""

    pixels: list[np.ndarray]
    size: tuple[int, int]


class BadPhoto(UserError):
    """A photo that cannot be read. Long jobs skip it and report `reason`."""

    def __init__(self, source: Source, reason: str) -> None:
        name = source if isinstance(source, str | Path) else f"the {type(source).__name__} given"
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason = reason


def listed(photos: PhotoLike | Iterable[PhotoLike]) -> list[PhotoLike]:
    """One photo or several, as a list. An array or tensor with four axes is several."""
    given: Any = photos
    is_one = getattr(given, "ndim", 0) != 4 and (isinstance(given, Source) or not isinstance(given, Iterable))
    return [given] if is_one else list(given)


def read_views(
    photo: PhotoLike,
    config: ImageConfig,
    stride: int = 1,
    smallest: int = 1,
    enlarge_box: bool = False,
    *,
    exact_sizes: bool = False,
    version: int = 2,
) -> Views:
    """Decode and resize. Sides come out as multiples of `stride`, and at least `smallest`.

    Where the aspect is kept, a box keeps its photo's scale, or with `enlarge_box` is resized as a photo is.
    With `exact_sizes`, a side that spans the size is not rounded. `version` 1 reduces only JPEGs before resizing.
    """
    photo = photo if isinstance(photo, Photo) else Photo(photo)
    image, stored_size = _decode(photo, config, version)
    whole, image = image, image if photo.box is None else _crop(image, photo)
    longest = max((image if enlarge_box else whole).size)
    pixels = []
    for size in config.sizes:
        sides = [size, size] if config.resize == "square" else [side * size / longest for side in image.size]
        rounded = [round(side / stride) * stride for side in sides]
        if exact_sizes:
            rounded = [size if side == size else min(size, near) for side, near in zip(sides, rounded, strict=True)]
        width, height = (max(smallest, side) for side in rounded)
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        pixels.append(np.array(colour.to_srgb(resized, use_profile=not photo.as_stored)))
    return Views(pixels, stored_size)


def _decode(photo: Photo, config: ImageConfig, version: int) -> tuple[Image.Image, tuple[int, int]]:
    source = photo.source
    try:
        if isinstance(source, str | Path):
            image, stored_size = _decode_file(Path(source), config if photo.box is None else None)
        else:
            image = source.copy() if isinstance(source, Image.Image) else _from_array(source)
            stored_size = image.size
        is_jpeg = getattr(source, "format", None) in ("JPEG", "MPO")
        if photo.box is None and image.size == stored_size and (version > 1 or is_jpeg):
            info, image = image.info, colour.flatten(image).reduce(_reduction(stored_size, config))
            image.info = {**info, "icc_profile": image.info.get("icc_profile"), "transparency": None}
            del image.info["transparency"]
        if not photo.as_stored:
            ImageOps.exif_transpose(image, in_place=True)
        image = colour.flatten(image)
    except UnidentifiedImageError as error:
        raise BadPhoto(source, "empty, or not an image") from error
    except Image.DecompressionBombError as error:
        raise BadPhoto(source, f"above the limit of {MAX_PIXELS:,} pixels") from error
    except MemoryError as error:
        raise BadPhoto(source, "too large for the memory that is left") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # as Pillow's decoders raise
        raise BadPhoto(source, getattr(error, "strerror", None) or str(error).strip()) from error
    return (image.rotate(-90 * photo.turns, expand=True) if photo.turns else image), stored_size


def _decode_file(path: Path, config: ImageConfig | None) -> tuple[Image.Image, tuple[int, int]]:
    """With a `config`, a JPEG is decoded at the smallest fraction of its size that still covers every view."""
    with path.open("rb") as file:
        image = Image.open(file, formats=_FORMATS)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if config is not None:
            scale = max(config.sizes) / (min if config.resize == "square" else max)(width, height)
            image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
        image.load()
    return image, (width, height)


def _reduction(size: tuple[int, int], config: ImageConfig) -> int:
    """The largest of libjpeg's factors that leaves enough pixels for every view."""
    scale = max(config.sizes) / (min if config.resize == "square" else max)(size)
    spare = min(side // math.ceil(side * scale) for side in size)
    return next((factor for factor in (8, 4, 2) if factor <= spare), 1)


def _from_array(source: np.ndarray | torch.Tensor) -> Image.Image:
    if isinstance(source, torch.Tensor):
        tensor = source.detach().cpu().movedim(0, -1) if source.ndim == 3 else source.detach().cpu()
        source = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if not isinstance(source, np.ndarray):
        raise ValueError("a photo is a path, a Pillow image, an array or a tensor")
    if not source.size or not (source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (1, 3, 4))):
        raise ValueError("arrays must be (H, W, C) and tensors (C, H, W), with 1, 3 or 4 channels")
    if source.dtype.kind == "f" and source.min() >= 0 and source.max() <= 1:
        source = (source * 255).round().astype(np.uint8)
    if source.dtype != np.uint8:
        raise ValueError("pixels must be uint8, or floats from 0 to 1")
    return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)


def _crop(image: Image.Image, photo: Photo) -> Image.Image:
    assert photo.box is not None
    if max(photo.box) <= 1 < max(image.size):
        raise BadPhoto(photo.source, f"the box {photo.box} must be in pixels, not fractions")
    if photo.box[2] <= photo.box[0] or photo.box[3] <= photo.box[1]:
        raise BadPhoto(photo.source, f"the box {photo.box} must be two corners, x1 y1 x2 y2, not a width and height")
    x1, y1, x2, y2 = np.clip(np.round(photo.box), 0, image.size * 2)
    if not (x1 < x2 and y1 < y2):
        size = f"{image.width} × {image.height}"
        raise BadPhoto(photo.source, f"the box {photo.box}, as x1 y1 x2 y2, holds none of its {size} pixels")
    return image.crop((x1, y1, x2, y2))


def _open_heic(file: IO[bytes], name: Any) -> Any:
    from pillow_heif import HeifImageFile

    return HeifImageFile(file, name)


# Registered by signature, so that libheif loads only when a folder holds such a photo.
Image.register_open("HEIC", _open_heic, lambda start: start[4:8] == b"ftyp")
# Told apart by content, never by extension. Left out: formats that start other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC", "BMP", "GIF", "PPM")
