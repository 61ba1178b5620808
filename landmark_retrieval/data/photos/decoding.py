"""From a file to a Pillow image. The format is told by content.

Pillow's decoders are called directly, since `Image.open` takes its limit on pixels and its list of formats from
globals that belong to the host program.
"""

import io
import re
import struct
import threading
from contextlib import suppress
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from landmark_retrieval.data.photos import jpeg, tiff
from landmark_retrieval.data.photos.bit_depth import is_deep_grey, to_8_bits
from landmark_retrieval.data.photos.formats import CAMERA_RAW, unreadable_format, unsupported

MAX_PIXELS = 256_000_000

# Left out: formats that start another program (EPS), that Pillow only identifies (HDF5, MPEG), or whose picture may
# be a placeholder (PSD). TGA comes last, since it has no signature.
_PILLOW_FORMATS = (
    "WEBP",
    "BMP",
    "GIF",
    "PPM",
    "JPEG2000",
    "QOI",
    "SGI",
    "SUN",
    "DDS",
    "PIXAR",
    "DCX",
    "PCX",
    "DIB",
    "TGA",
)
_UNREADABLE_SIGNATURES = {
    CAMERA_RAW: rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|II....HEAPCCDR",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"\x76\x2f\x31\x01",
}
_CALLERS_FILE = threading.Lock()  # one image may be given to several threads
_PNG_METADATA = (b"iCCP", b"eXIf", b"tEXt", b"zTXt", b"iTXt")


def open_file(file: IO[bytes], name: str) -> Image.Image:
    """The first picture in a file. Load it before the file is closed."""
    file.seek(0)
    signature = file.read(16)
    file.seek(0)
    if signature.startswith(jpeg.SIGNATURE):
        image: Image.Image = jpeg.open_jpeg(file.read())
    else:
        _refuse_unreadable(name, signature)
        image = _open(file, signature)
    _refuse_oversized(*image.size)
    return image


def reopened(image: Any) -> Image.Image:
    """A caller's image that is not decoded yet, opened again so that it reads as its file does. Others as they are."""
    with _CALLERS_FILE:
        if not (image.format in ("JPEG", "MPO", "TIFF", "JPEG2000") and image.tile and image.fp):
            return image
        if image.tell() or (image.format != "TIFF" and image.decoderconfig):  # at a later frame, or drafted
            return image
        image.fp.seek(0)
        content = image.fp.read()
    return open_file(io.BytesIO(content), "")


def _refuse_unreadable(name: str, signature: bytes) -> None:
    by_content = (kind for kind, pattern in _UNREADABLE_SIGNATURES.items() if re.match(pattern, signature, re.DOTALL))
    if kind := next(by_content, None) or unreadable_format(name):
        raise unsupported(kind)


def _refuse_oversized(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"above the limit of {MAX_PIXELS:,} pixels")


def _open(file: IO[bytes], signature: bytes) -> Image.Image:
    if signature.startswith(b"\x89PNG\r\n\x1a\n"):
        png = _without_damaged_chunks(file.read())
        image = PngImagePlugin.PngImageFile(io.BytesIO(png))
        return _unless_black(image, file) if png[24] == 16 else image
    if re.match(rb"P[F7]\s", signature):  # Pillow lacks these two of Netpbm's formats
        return _decode_with_opencv(file)
    if signature.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return _open_tiff(file, signature)
    if signature[4:8] == b"ftyp":
        return _open_heif(file)
    Image.init()
    for name in _PILLOW_FORMATS:
        factory, accept = Image.OPEN[name]
        file.seek(0)
        try:
            with suppress(SyntaxError, struct.error):  # how a decoder says that the file is not its own
                if accept is None or accept(signature):
                    opened = factory(file, "")
                    # Pillow wraps the white of a 16-bit colour JPEG 2000 round to black.
                    return _decode_checked(opened, file) if (name, opened.mode) == ("JPEG2000", "RGB") else opened
        except Image.DecompressionBombError:
            if name != "WEBP":
                raise
            return _decode_with_opencv(file)  # this one decoder applies Pillow's limit itself
    raise ValueError("empty, or not an image")


def _without_damaged_chunks(png: bytes) -> bytes:
    """Viewers pass over a metadata chunk that is damaged or huge, where Pillow refuses the file."""
    kept, start = [png[:8]], 8
    while start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        start += len(chunk)
        if chunk[4:5].isupper() or chunk[4:8] == b"tRNS":
            kept.append(chunk)
        elif chunk[4:8] in _PNG_METADATA:
            with suppress(SyntaxError, ValueError, IndexError, OSError, struct.error):
                stream = PngImagePlugin.PngStream(io.BytesIO(chunk))
                stream.crc(chunk[4:8], stream.call(*stream.read()))
                kept.append(chunk)
    return b"".join(kept)


def _open_tiff(file: IO[bytes], signature: bytes) -> Image.Image:
    tags = tiff.read_tags(file)
    if tiff.is_camera_raw(tags, signature):
        raise unsupported(CAMERA_RAW)
    try:
        return (
            _unless_black(tiff.Tiff(file), file) if 16 in tags.get(ExifTags.Base.BitsPerSample, ()) else tiff.Tiff(file)
        )
    except SyntaxError:  # Pillow has no mode for 10 or 14 bits, doubles, or colour in floats
        if not (ExifTags.Base.ImageWidth in tags and ExifTags.Base.ImageLength in tags):
            raise ValueError("the TIFF is damaged or truncated") from None
    _refuse_oversized(tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength])
    image = _decode_with_opencv(file)
    if image.mode == "I;16":  # OpenCV shifts samples up to 16 bits
        image = Image.fromarray(np.asarray(image) >> (16 - tags[ExifTags.Base.BitsPerSample][0]))
    if is_deep_grey(image):
        vars(image)["tag_v2"] = tags  # as on Pillow's own TIFFs, for the depth and the polarity
    return image


def _open_heif(file: IO[bytes]) -> Image.Image:
    """HEIC or AVIF. Their own boxes say how to turn the picture, and HEIF makes EXIF's orientation advisory."""
    header = file.read(64)
    file.seek(0)
    if b"avif" in header[: int.from_bytes(header[:4])] or header[8:12] == b"avis":
        from PIL.AvifImagePlugin import AvifImageFile

        # Damaged EXIF would stop the decoder. As an item of unknown type, it is passed over.
        return AvifImageFile(io.BytesIO(re.sub(rb"(?s)(infe.{8,10})Exif", rb"\1void", file.read(), count=1)))
    if not re.match(b"he[iv]|m[is]f1", header[8:12]):
        raise ValueError("a video, or not an image")
    from pi_heif import HeifImageFile

    return HeifImageFile(file)


def _unless_black(image: Image.Image, file: IO[bytes]) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, in which 12 or 14 bits leave next to nothing."""
    _refuse_oversized(*image.size)
    return _decode_with_opencv(file) if image.mode == "RGB" and np.asarray(image).max() < 64 else image


def _decode_checked(image: Image.Image, file: IO[bytes]) -> Image.Image:
    _refuse_oversized(*image.size)
    return _decode_with_opencv(file)


def _decode_with_opencv(file: IO[bytes]) -> Image.Image:
    import cv2

    file.seek(0)
    samples, kinds, blocks = cv2.imdecodeWithMetadata(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("damaged, or with a kind of sample that is not supported")
    if samples.ndim == 2:
        image = Image.fromarray(samples if samples.dtype in (np.uint8, np.uint16) else samples.astype(np.float32))
    else:
        colours = samples[..., [2, 1, 0, 3][: samples.shape[2]]]
        image = Image.fromarray(colours if colours.dtype == np.uint8 else to_8_bits(colours[..., :3]))
    names = {cv2.IMAGE_METADATA_EXIF: "exif", cv2.IMAGE_METADATA_XMP: "xmp", cv2.IMAGE_METADATA_ICCP: "icc_profile"}
    image.info = {names[kind]: block.tobytes() for kind, block in zip(kinds, blocks, strict=True) if kind in names}
    return image
