import numpy as np
import pytest
from PIL import Image, ImageCms

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import read_views


@pytest.fixture(scope="session")
def scene():
    """A smooth 96 × 64 picture that runs from black to white. Do not change it."""
    coarse = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    coarse[:2, :2], coarse[-2:, -2:] = 0, 255
    return Image.fromarray(coarse).resize((96, 64), Image.Resampling.BILINEAR)


@pytest.fixture
def shown(tmp_path):
    """The pixels read from a file with this content, at 96 px."""

    def read(content, name="photo", **options):
        (tmp_path / name).write_bytes(content)
        return read_views(tmp_path / name, ImageConfig((96,), "aspect"), **options).pixels[0].astype(int)

    return read


@pytest.fixture(scope="session")
def tiff_of():
    """An uncompressed TIFF, written by hand from its samples' bytes and tags that have one value each."""

    def write(strip, tags, size=(96, 64)):
        tags = {256: size[0], 257: size[1], 259: 1, 262: 1, 273: 8, 278: size[1], 279: len(strip), **tags}
        entries = np.array([(tag | 4 << 16, 1, tags[tag]) for tag in sorted(tags)], "<u4").tobytes()
        directory = len(tags).to_bytes(2, "little") + entries + bytes(4)
        return b"II*\0" + (8 + len(strip)).to_bytes(4, "little") + strip + directory

    return write


@pytest.fixture(scope="session")
def swapping_profile():
    """sRGB with its red and blue primaries exchanged."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
