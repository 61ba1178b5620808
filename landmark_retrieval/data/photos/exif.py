"""The orientation that a photo's EXIF or XMP asks for.

Only that one tag is read. Pillow parses them all, and warns, stops short or raises when another is damaged.
"""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_INTEGER_TYPES = {3: "H", 4: "L", 8: "h", 9: "l"}
_IN_XMP = re.compile(r"tiff:Orientation(?:=[\"']|>)([0-9])")


def read_orientation(info: Mapping[Any, Any]) -> int:
    """The orientation, from 1 to 8, in a Pillow image's `info`. EXIF goes before XMP."""
    with suppress(struct.error, KeyError, ValueError, TypeError):
        # ImageMagick keeps a PNG's EXIF as hex digits, below three lines of heading.
        exif = info.get("exif") or bytes.fromhex(info["Raw profile type exif"].split("\n", 3)[-1])
        return _first_directory_value(re.sub(b"^(Exif\0\0)+", b"", exif), ExifTags.Base.Orientation)
    xmp = info.get("XML:com.adobe.xmp") or info.get("xmp")
    found = _IN_XMP.search(xmp.decode("latin-1") if isinstance(xmp, bytes) else str(xmp))
    return int(found[1]) if found else 1


def _first_directory_value(exif: bytes, wanted: int) -> int:
    order = _BYTE_ORDERS[exif[:2]]
    (start,) = struct.unpack_from(f"{order}L", exif, 4)
    (count,) = struct.unpack_from(f"{order}H", exif, start)
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(f"{order}HH", exif, entry)
        if tag == wanted:
            return struct.unpack_from(order + _INTEGER_TYPES[kind], exif, entry + 8)[0]
    raise KeyError(wanted)
