"""Samples of more than 8 bits, signed or in floating point, to the 8 bits that show the picture."""

import numpy as np
from PIL import ExifTags, Image

_Tag = ExifTags.Base
_SIGNED, _WHITE_IS_ZERO = (2,), 0
# Each usual white, and the share of its range that a picture on that scale spans. 10, 12 and 14 bits are only a
# guess from the brightest sample, so they need more evidence.
_LEAST_SPANS = {1: 1 / 4, 255: 1 / 4, 1023: 2 / 3, 4095: 2 / 3, 16383: 2 / 3, 65535: 1 / 4}


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def is_signed(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(_Tag.SampleFormat) == _SIGNED


def grey_as_seen(image: Image.Image) -> Image.Image:
    """Deep or signed grey as a viewer shows it. Pillow leaves a TIFF's depth, sign and polarity to its caller."""
    tags, samples = getattr(image, "tag_v2", {}), np.asarray(image)
    bits = tags.get(_Tag.BitsPerSample, (16,))[0]
    if image.mode == "L":
        samples = samples.view(np.int8)
    elif image.mode == "I" and bits == 32 and not is_signed(image):
        samples = samples.view(np.uint32)
    grey = _scaled(samples, 0, 2**bits - 1) if 8 < bits < 16 else to_8_bits(samples)
    return Image.fromarray(~grey if tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else grey)


def grey_by_full_range(image: Image.Image) -> Image.Image:
    """A deep grey image with white at 65,535, or for floats at 1 or 255."""
    samples = np.nan_to_num(np.asarray(image, dtype=np.float32))
    return Image.fromarray(_scaled(samples, 0, 65535 if image.mode != "F" else 1 if samples.max() <= 1 else 255))


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Samples that fill a usual range keep their tones. Others are measurements, and are stretched to fill it."""
    low, high = _extremes(samples)
    white = next((white for white in _LEAST_SPANS if high <= white), None)
    if white and low >= 0 and (low == high or high - low >= white * _LEAST_SPANS[white]):
        return _scaled(samples, 0, white)
    return _scaled(samples, low, high)


def _extremes(samples: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest sample, leaving out a sensor's few dead or hot pixels and any no-data value."""
    finite = samples[np.isfinite(samples)]
    if not finite.size:
        return 0, 0
    for extreme in float(finite.min()), float(finite.max()):
        rest = finite[finite != extreme]
        darkest, brightest = (float(rest.min()), float(rest.max())) if rest.size else (0, 0)
        if 0 < 4 * (brightest - darkest) < max(darkest - extreme, extreme - brightest):
            finite = rest
    low, high = (float(np.quantile(finite, share, method="nearest")) for share in (0.001, 0.999))
    if margin := high - low:
        finite = finite[(finite >= low - margin) & (finite <= high + margin)]
    return float(finite.min()), float(finite.max())


def _scaled(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    values = np.nan_to_num(samples.astype(np.float32), nan=black).clip(black, white) - black
    return (values * (255 / (white - black or 1))).round().clip(0, 255).astype(np.uint8)
