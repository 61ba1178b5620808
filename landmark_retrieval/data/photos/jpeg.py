"""JPEG files. One is read if all its pixels are there, whatever the state of its metadata and its end marker."""

import io
import re
from collections.abc import Iterator
from typing import Any

from PIL.JpegImagePlugin import JpegImageFile

SIGNATURE = b"\xff\xd8\xff"
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _APP0, _APP1, _APP2, _APP14 = 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
# These two say which colour space the samples are in. libjpeg ignores one that is shorter than this.
_COLOUR_SPACE = {_APP0: 18, _APP14: 16}
_TRUNCATED = "the file is truncated"


def open_jpeg(content: bytes) -> JpegImageFile:
    """The image, not yet decoded."""
    picture, info = _split(content)
    image = _Jpeg(io.BytesIO(picture))
    image.info = info
    return image


class _Jpeg(JpegImageFile):
    """Supplies a missing end marker, but only after a whole picture: libjpeg would fill the rest with grey."""

    _end_supplied = False

    def load_read(self, read_bytes: int) -> bytes:
        assert isinstance(self.fp, io.BytesIO)
        if data := self.fp.read(read_bytes):
            return data
        if self._end_supplied or not _is_whole(self.fp.getvalue() + _END, self.layers):
            raise OSError(_TRUNCATED)
        self._end_supplied = True
        return _END


def _is_whole(picture: bytes, components: int) -> bool:
    """Whether there is a scan for every coefficient's last bit, and each scan has all its data."""
    warning = _first_warning(picture, components)
    # Padding before the end is harmless, but its warning hides any later one, as of missing restart intervals.
    if padding := re.search(r"(\d+) extraneous bytes before marker 0xd9", warning):
        warning = _first_warning(picture[: -int(padding[1]) - len(_END)] + _END, components)
    if warning:
        return False
    finished: set[tuple[int, int]] = set()
    for marker, start, end in _segments(picture):
        if marker == _SCAN:
            *selectors, first, last, bits = picture[start + 5 : end]
            if bits % 16 == 0:
                finished |= {(component, index) for component in selectors[::2] for index in range(first, last + 1)}
    return len(finished) == 64 * components


def _first_warning(picture: bytes, components: int) -> str:
    import simplejpeg  # passes on libjpeg's warnings, which Pillow drops

    try:
        simplejpeg.decode_jpeg(picture, "CMYK" if components == 4 else "GRAY", strict=True)
    except ValueError as error:
        return str(error)
    return ""


def _split(content: bytes) -> tuple[bytes, dict[Any, Any]]:
    """The file without its metadata, on which Pillow's parser can fail, and that metadata as Pillow's `info`."""
    kept = [_START]
    profile: list[bytes] = []
    info: dict[str, bytes] = {}
    for marker, start, end in _segments(content):
        if marker == _SCAN:
            if profile and profile[0][1:2] == bytes([len(profile) % 256]):
                info["icc_profile"] = b"".join(part[2:] for part in sorted(profile))
            return b"".join([*kept, memoryview(content)[start:]]), info
        payload = content[start + 4 : end]
        if marker < _APP0 or (marker in _COLOUR_SPACE and end - start >= _COLOUR_SPACE[marker]):
            kept.append(content[start:end])
        elif marker == _APP1 and re.match(b"(Exif\0\0)+(II|MM)", payload):
            info.setdefault("exif", payload)
        elif marker == _APP1 and payload.startswith(b"http://ns.adobe.com/xap/1.0/\0"):
            info["xmp"] = payload
        elif marker == _APP2 and payload.startswith(b"ICC_PROFILE\0"):
            profile.append(payload[12:])  # its number, the count of parts, and its share of the profile
    raise OSError(_TRUNCATED)


def _segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Each segment's marker, start and end. Coded data and stray bytes between them are passed over."""
    end = len(_START)
    while (found := _MARKER.search(content, end)) and found[0] != _END:
        start = found.start()
        if found[0] == _START:  # the thumbnail of an EXIF segment that understates its length
            end = content.find(_END, start) + 2
            if end < start:
                return
        else:
            end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
            yield content[start + 1], start, end
