"""Any Pillow mode to the 8-bit sRGB that a viewer shows."""

import io
from functools import lru_cache

from PIL import Image, ImageCms

from landmark_retrieval.data.photos import bit_depth


def flatten(image: Image.Image, version: int) -> Image.Image:
    """8-bit grey, RGB or CMYK, with transparency laid on white: the modes that resize faithfully."""
    if version > 1 and (bit_depth.is_deep_grey(image) or bit_depth.is_signed(image)):
        return bit_depth.grey_as_seen(image)
    if bit_depth.is_deep_grey(image):
        return bit_depth.grey_by_full_range(image)
    if image.mode == "La":
        image = image.convert("LA")
    if image.has_transparency_data:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        flat.info = {"icc_profile": image.info.get("icc_profile")}
        return flat.convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def to_srgb(image: Image.Image, use_profile: bool) -> Image.Image:
    """RGB, through the image's colour profile if it has one."""
    profile = image.info.get("icc_profile") if use_profile else None
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or meant for another mode, which viewers ignore too."""
    try:
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        # Threads share a transform, which is safe only without its one-pixel cache.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None
