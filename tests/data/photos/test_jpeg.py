import io
import re
import struct

import numpy as np
import pytest
from PIL import Image, ImageFile

from landmark_retrieval.data.photos.reading import BadPhoto

KINDS = {
    "baseline": ("RGB", {}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
    "progressive": ("RGB", {"progressive": True}),
    "restarts": ("RGB", {"restart_marker_rows": 1}),
}
TURNED = struct.pack("<HHLL", 0x0112, 3, 1, 6)


def encoded(image, **options):
    image.save(content := io.BytesIO(), "JPEG", quality=90, **options)
    return content.getvalue()


def segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def exif(*entries, count=None, following=0):
    directory = struct.pack("<H", count or len(entries)) + b"".join(entries) + struct.pack("<L", following)
    return segment(0xE1, b"Exif\0\0II*\0\x08\0\0\0" + directory)


@pytest.mark.parametrize("ending", [b"", b"\xff", bytes(40)])
@pytest.mark.parametrize(("mode", "options"), KINDS.values(), ids=KINDS)
def test_a_jpeg_without_its_end_marker_is_read_whole(scene, shown, mode, options, ending):
    content = encoded(scene.convert(mode), **options)
    np.testing.assert_array_equal(shown(content[:-2] + ending), Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize("host_is_lenient", [False, True])
@pytest.mark.parametrize(("mode", "options"), KINDS.values(), ids=KINDS)
def test_a_jpeg_that_lacks_pixels_is_refused(scene, shown, monkeypatch, mode, options, host_is_lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", host_is_lenient)
    content = encoded(scene.convert(mode), **options)
    between_parts = [found.start() for found in re.finditer(rb"\xff[\xc4\xda\xd0-\xd7]", content)]
    for length in (len(content) - 6, len(content) // 2, *between_parts):
        with pytest.raises(BadPhoto, match="truncated"):
            shown(content[:length])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "metadata",
    [
        exif(TURNED, struct.pack("<HHL4s", 0x011A, 2, 3, b"72")),
        exif(TURNED, struct.pack("<HHL4s", 0x011A, 2, 2, b"7"), struct.pack("<HHLL", 0x0128, 3, 1, 2)),
        exif(struct.pack("<HHLL", 0x010F, 2, 20, 9999), TURNED),
        exif(TURNED, struct.pack("<HHLL", 0x8769, 4, 1, 2**31), count=500, following=8),
        exif(struct.pack("<HHLL", 0x0112, 4, 1, 6)),
        segment(0xE1, b"Exif\0\0http://ns.example/\0<x/>") + exif(TURNED),
        segment(0xE1, b"Exif\0\0II") + segment(0xE1, b'http://ns.adobe.com/xap/1.0/\0\xe9<a tiff:Orientation="6"'),
        exif(TURNED) + segment(0xE0, b"JFIF") + segment(0xEE, b"Adobe"),
        exif(TURNED) + segment(0xE2, b"ICC_PROFILE\0"),
        exif(TURNED) + segment(0xE2, b"ICC_PROFILE\0\1\1junk"),
        exif(TURNED) + segment(0xE2, b"MPF\0junk") + segment(0xED, b"Photoshop 3.0\08BIM\4\4"),
        exif(TURNED) + b"stray\xff\x05\xff\xff" + segment(0xF3, b"unknown"),
        exif(TURNED) + encoded(Image.new("RGB", (8, 8))),
    ],
    ids=range(13),
)
def test_damaged_metadata_costs_neither_the_photo_nor_its_orientation(scene, shown, metadata):
    content = encoded(scene.transpose(Image.Transpose.ROTATE_90))
    upright = np.rot90(Image.open(io.BytesIO(content)), -1)
    np.testing.assert_array_equal(shown(content[:2] + metadata + content[2:]), upright)


def test_a_colour_profile_in_several_segments_is_applied(scene, shown, swapping_profile):
    parts = b"\2\2" + swapping_profile[200:], b"\1\2" + swapping_profile[:200]
    content = encoded(scene)
    tagged = content[:2] + b"".join(segment(0xE2, b"ICC_PROFILE\0" + part) for part in parts) + content[2:]
    np.testing.assert_allclose(shown(tagged), shown(content)[..., ::-1], atol=2)
