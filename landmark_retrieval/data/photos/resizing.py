"""The ways to resize a photo. A published model gives its authors' descriptors only with theirs, to the pixel."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from landmark_retrieval.data.photos.colour import to_srgb

Size = tuple[int, int]


def wanted_sides(part: Size, longest: int, size: int, resize: str, filter: str) -> tuple[float, float]:
    """The width and height, not yet rounded, for `part` of a photo whose longer side is `longest`."""
    if resize in ("square", "landscape"):
        return size, size if resize == "square" else size * 3 / 4
    if resize == "aspect":
        return part[0] * size / longest, part[1] * size / longest
    if longest <= size:
        return part
    if filter == "lanczos":
        return _thumbnail_size(part, max(1, math.floor(size * max(part) / longest)))
    return part[0] * (size / longest), part[1] * (size / longest)


def resample(image: Image.Image, size: Size, filter: str, use_profile: bool) -> np.ndarray:
    """(H, W, 3) sRGB from 0 to 255: uint8 from Pillow's filters, and float32 from OpenCV's."""
    if filter == "area" and size != image.size:
        import cv2

        pixels = np.asarray(to_srgb(image, use_profile)).astype(np.float32)
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    if filter == "lanczos":
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2.0)  # as `thumbnail` does
    else:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.array(to_srgb(image, use_profile))


def rescale(pixels: np.ndarray, scale: float, smallest: int) -> np.ndarray:
    """(H, W, 3) pixels at a multiple of their size, as torch interpolates them. No side is shorter than `smallest`."""
    if scale == 1:
        return pixels
    factors = [max(scale, (smallest + 0.5) / side) for side in pixels.shape[:2]]
    planes = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2).float()
    return F.interpolate(planes, scale_factor=factors, mode="bilinear")[0].permute(1, 2, 0).contiguous().numpy()


def as_input(pixels: np.ndarray, rounded: bool) -> np.ndarray:
    """Values from 0 to 255 as a backbone takes them: uint8, or float32 from 0 to 1."""
    if not rounded:
        return pixels / np.float32(255)
    return pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8)


def _thumbnail_size(size: Size, limit: int) -> Size:
    """Pillow's `thumbnail` rounds the shorter side to whichever neighbour keeps width / height better."""
    aspect, shorter = size[0] / size[1], limit * min(size) / max(size)
    sides = max(1, math.floor(shorter)), math.ceil(shorter)
    candidates = [(limit, side) if aspect > 1 else (side, limit) for side in sides]
    return min(candidates, key=lambda each: abs(aspect - each[0] / each[1]))
