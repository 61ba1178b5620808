"""TIFF files, which may also be camera RAW, or hold samples of any depth."""

from typing import IO

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from landmark_retrieval.data.photos.exif import TRANSPOSITIONS, read_orientation

_Tag = ExifTags.Base
_SENSOR_DATA = (32803, 34892)  # photometric interpretations: a colour filter array, and linear RAW


def read_tags(file: IO[bytes]) -> ImageFileDirectory_v2:
    """The tags of the first picture, even if Pillow has no mode for its samples."""
    file.seek(0)
    header = file.read(16)
    tags = ImageFileDirectory_v2(header if header[2] == 43 else header[:8])  # 43 is BigTIFF
    file.seek(tags.next)
    tags.load(file)
    file.seek(0)
    return tags


def is_camera_raw(tags: ImageFileDirectory_v2, signature: bytes) -> bool:
    """Most RAW formats are TIFFs that begin with a thumbnail, which must not pass for the photo."""
    is_preview = tags.get(_Tag.NewSubfileType) == 1 and _Tag.SubIFDs in tags
    is_sensor_data = tags.get(_Tag.PhotometricInterpretation) in _SENSOR_DATA
    return is_preview or is_sensor_data or _Tag.DNGVersion in tags or signature[8:11] == b"CR\2"


class Tiff(TiffImageFile):
    """Loads without regard to Pillow's limit on pixels, and to any metadata but the orientation."""

    def load_prepare(self) -> None:
        self.im = Image.new(self.mode, (self.tag_v2[_Tag.ImageWidth], self.tag_v2[_Tag.ImageLength]), None).im
        super().load_prepare()

    def load_end(self) -> None:
        orientation = self.tag_v2.get(_Tag.Orientation) or read_orientation(self.info)
        self.info.pop("xmp", None)
        if orientation in TRANSPOSITIONS:
            self.im = self.im.transpose(TRANSPOSITIONS[orientation])
        self._size = self.im.size
