"""Any Pillow mode to the 8-bit sRGB that a viewer shows."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def flatten(image: Image.Image) -> Image.Image:
    """8-bit grey, RGB or CMYK, with transparency laid on white: the modes that resize faithfully."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        flat.info = {"icc_profile": image.info.get("icc_profile")}
        return flat.convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def to_srgb(image: Image.Image, use_profile: bool) -> Image.Image:
    """RGB, through the image's colour profile if it has one."""
    profile = image.info.get("icc_profile") if use_profile else None
    if profile and (transform := _transform(profile, image.mode)):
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
