"""From a photo as people have it to the pixels that a model is shown."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from landmark_retrieval.config import ImageConfig, ViewConfig
from landmark_retrieval.data.photos import colour
from landmark_retrieval.data.photos.decoding import open_file, reopened
from landmark_retrieval.data.photos.exif import TRANSPOSITIONS, read_orientation
from landmark_retrieval.data.photos.resizing import Size, as_input, resample, rescale, wanted_sides
from landmark_retrieval.data.photos.spelling import as_on_disk
from landmark_retrieval.errors import UserError

Box = tuple[float, float, float, float]
FileContent = bytes | bytearray | memoryview
Source = str | Path | FileContent | Image.Image | np.ndarray | torch.Tensor

_USUAL_VIEWS = ViewConfig()
_JPEG_FORMATS = "JPEG", "MPO"
# Every other transposition undoes itself.
_UNDOING = {
    Image.Transpose.ROTATE_90: Image.Transpose.ROTATE_270,
    Image.Transpose.ROTATE_270: Image.Transpose.ROTATE_90,
}
_SWAPPING_SIDES = *_UNDOING, Image.Transpose.TRANSPOSE, Image.Transpose.TRANSVERSE


@dataclass(frozen=True)
class Photo:
    """A photo, and which part of it to look at.

    Args:
        source: A path, the bytes of a photo's file, a Pillow image, an (H, W, C) or (H, W) array, or a (C, H, W)
            tensor. Arrays and tensors are RGB, as uint8 or as floats from 0 to 1.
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
    """One photo at each resolution, as (H, W, 3) uint8 or unrounded floats, and its width and height as stored."""

    pixels: list[np.ndarray]
    size: Size


class BadPhoto(UserError):
    """A photo that cannot be read. Long jobs skip it and report `reason`."""

    def __init__(self, source: Source, reason: str) -> None:
        name = source if isinstance(source, str | Path) else f"the {type(source).__name__} given"
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason, self._name = reason, str(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """An exception is unpickled by calling its class, by default with the message alone."""
        return type(self), (self._name, self.reason), self.__dict__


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
    views: ViewConfig = _USUAL_VIEWS,
    exact_sizes: bool = False,
    version: int = 2,
) -> Views:
    """Decode a photo, and resize it to each of `config.sizes`.

    Args:
        photo: The photo, or its source.
        config: The sizes, and whether the aspect is kept.
        stride: Sides are rounded to multiples of this.
        smallest: No side is shorter than this.
        enlarge_box: Where the aspect is kept, resize a box as a photo is. Otherwise it keeps its photo's scale.
        views: The filter, and the other finer points.
        exact_sizes: A side that spans the size is not rounded, and no other side is longer.
        version: 1 gives the pixels that models of releases up to 0.2.0 were made with: only JPEGs are reduced
            before they are resized, and deep greys are scaled by the range of their type.
    """
    photo = photo if isinstance(photo, Photo) else Photo(photo)
    whole, stored_size, transposition = _read_upright(photo, config if views.reduced_decoding else None, version)
    image = whole if photo.box is None else _crop(whole, photo)
    longest = max((image if enlarge_box else whole).size)
    if views.as_stored and transposition is not None:
        image = image.transpose(_UNDOING.get(transposition, transposition))
    pixels = []
    for size in config.sizes:
        sides = wanted_sides(image.size, longest, size, config.resize, views.filter)
        rounded = [round(side / stride) * stride for side in sides]
        if exact_sizes:
            rounded = [size if side == size else min(size, near) for side, near in zip(sides, rounded, strict=True)]
        width, height = (max(smallest, side) for side in rounded)
        view = resample(image, (width, height), views.filter, use_profile=not (photo.as_stored or views.as_stored))
        pixels += [as_input(rescale(view, scale, smallest), views.rounded) for scale in views.scales]
    return Views(pixels, stored_size)


def viewer_frame(photo: Photo) -> tuple[Size, Image.Transpose | None]:
    """The width and height in which a photo's box is given, and the transposition that its EXIF asks for."""
    with _opened(photo.source) as opened:
        transposition = _transposition(opened, photo)
        width, height = opened.size
    return (height, width) if (transposition in _SWAPPING_SIDES) != photo.turns % 2 else (width, height), transposition


def _read_upright(
    photo: Photo, reduce_for: ImageConfig | None, version: int
) -> tuple[Image.Image, Size, Image.Transpose | None]:
    """The whole photo in 8 bits, reduced and turned; its size as stored; and what its EXIF asked for.

    libjpeg saves time by decoding a JPEG as averages of blocks of pixels. Every other source is reduced by the same
    blocks, so that one photo has one descriptor however it is given. A caller's image is left as it is.
    """
    with _opened(photo.source) as opened:
        transposition = _transposition(opened, photo)
        is_jpeg, stored_size = opened.format in _JPEG_FORMATS, opened.size
        factor = (
            _reduction(stored_size, reduce_for) if reduce_for and photo.box is None and (is_jpeg or version > 1) else 1
        )
        # Blocks are counted from the upright photo's corner. Before a turn, only those that tile it fall alike.
        early = math.gcd(factor, *stored_size) if transposition is not None and version > 1 else factor
        if is_jpeg and opened is not photo.source:
            opened.draft(None, (opened.width // early, opened.height // early))
        opened.load()
        image = colour.flatten(opened, version)
        if early > 1 and image.size == stored_size:
            image = image.reduce(early)
        if transposition is not None:
            image = image.transpose(transposition)
        if factor > early:
            image = image.reduce(factor // early)
    return (image.rotate(-90 * photo.turns, expand=True) if photo.turns else image), stored_size, transposition


def _transposition(opened: Image.Image, photo: Photo) -> Image.Transpose | None:
    """What its EXIF asks for. Any but a JPEG is decoded to find out, since a PNG's EXIF may follow its pixels."""
    if opened.format not in _JPEG_FORMATS:
        opened.load()
    return None if photo.as_stored else TRANSPOSITIONS.get(read_orientation(opened.info))


@contextmanager
def _opened(source: Source) -> Iterator[Image.Image]:
    """The source as a Pillow image. Whatever goes wrong while it is decoded becomes a `BadPhoto`."""
    try:
        if isinstance(source, str | Path):
            with Path(as_on_disk(source)).open("rb") as file:
                yield open_file(file, Path(source).name)
        elif isinstance(source, FileContent):
            yield open_file(io.BytesIO(source), "")
        else:
            yield reopened(source) if isinstance(source, Image.Image) else _from_array(source)
    except MemoryError as error:
        raise BadPhoto(source, "too large for the memory that is left") from error
    except ImportError:
        raise
    except Exception as error:  # a damaged file can make a decoder raise anything
        raise BadPhoto(source, getattr(error, "strerror", None) or str(error).strip() or "damaged") from error


def _reduction(size: Size, config: ImageConfig) -> int:
    """The largest of libjpeg's factors that leaves enough pixels for every view."""
    scale = max(config.sizes) / (max if config.resize in ("aspect", "shrink") else min)(size)
    spare = min(side // math.ceil(side * scale) for side in size)
    return next((factor for factor in (8, 4, 2) if factor <= spare), 1)


def _from_array(source: np.ndarray | torch.Tensor) -> Image.Image:
    if isinstance(source, torch.Tensor):
        tensor = source.detach().cpu().movedim(0, -1) if source.ndim == 3 else source.detach().cpu()
        source = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if not isinstance(source, np.ndarray):
        raise ValueError("a photo is a path, a file's bytes, a Pillow image, an array or a tensor")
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
    # Unlike `Image.crop`, this is not bound by Pillow's limit on pixels.
    return image.transform((int(x2 - x1), int(y2 - y1)), Image.Transform.EXTENT, (x1, y1, x2, y2))
