import io
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.data.photos.reading import BadPhoto, Photo, read_views


def encoded(image, format, **options):
    content = io.BytesIO()
    if format == "HEIC":
        pillow_heif.from_pillow(image).save(content, **options)
    else:
        image.save(content, format, **options)
    return content.getvalue()


def test_every_lossless_format_is_listed_and_read(tmp_path, scene):
    names = sorted(f"a.{suffix}" for suffix in ["jp2", "j2k", "qoi", "tga", "pcx", "sgi", "dib", "pnm", "dds", "apng"])
    for name in names:
        scene.save(tmp_path / name)
        np.testing.assert_array_equal(read_views(tmp_path / name, ImageConfig((96,), "aspect")).pixels[0], scene)
    assert list_photos(tmp_path) == names


@pytest.mark.parametrize("format", ["WEBP", "AVIF", "HEIC", "PNG"])
def test_damaged_exif_is_passed_over(scene, shown, format):
    exif = Image.Exif()
    exif[0x010F] = "maker"
    content = encoded(scene, format, exif=exif.tobytes())
    assert content.count(b"MM\0*") == 1
    np.testing.assert_array_equal(shown(content.replace(b"MM\0*", b"junk")), shown(content))


@pytest.mark.parametrize(
    ("kind", "data"),
    [(b"iCCP", b"name\0\7junk"), (b"pHYs", b"\0"), (b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(bytes(2**21)))],
    ids=["profile", "resolution", "huge"],
)
def test_a_damaged_or_huge_png_chunk_is_passed_over(scene, shown, kind, data):
    content, chunk = encoded(scene, "PNG"), len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
    np.testing.assert_array_equal(shown(content[:33] + chunk + content[33:]), scene)


@pytest.mark.parametrize("tag", [700, 34665, 34675], ids=["xmp", "exif", "profile"])
def test_a_tiff_with_a_number_for_metadata_is_read_upright(scene, shown, tiff_of, tag):
    grey = np.asarray(scene.convert("L"))
    content = tiff_of(np.rot90(grey).tobytes(), {258: 8, 274: 6, tag: 2**31}, size=(64, 96))
    np.testing.assert_array_equal(shown(content)[..., 0], grey)


def test_exif_alone_does_not_turn_a_heic(scene, shown):
    exif = Image.Exif()
    exif[0x0112] = 1
    content, upright = encoded(scene, "HEIC", exif=exif.tobytes()), b"\x01\x12\0\3\0\0\0\1\0\1"
    assert upright in content
    np.testing.assert_array_equal(shown(content.replace(upright, upright[:-1] + b"\6")), shown(content))


@pytest.mark.parametrize(
    ("name", "tags"), [("a.NEF", {}), ("a.tif", {50706: 1}), ("a.tif", {254: 1, 330: 8}), ("a.tif", {262: 32803})]
)
def test_the_thumbnail_of_a_raw_file_does_not_pass_for_the_photo(shown, tiff_of, name, tags):
    with pytest.raises(BadPhoto, match="camera RAW is not supported"):
        shown(tiff_of(bytes(96 * 64), {258: 8, **tags}), name)


@pytest.mark.parametrize(
    ("name", "start", "reason"),
    [
        ("a.jpg", b"\0\0\0\x18ftypcrx ", "camera RAW"),
        ("a.jpg", b"\xff\x0a", "JPEG XL"),
        ("a.psd", b"8BPS", "Photoshop"),
        ("a.xcf", b"gimp xcf", "GIMP"),
        ("a.jpg", b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
    ],
)
def test_a_format_that_cannot_be_read_is_named(shown, name, start, reason):
    with pytest.raises(BadPhoto, match=reason):
        shown(start + bytes(99), name)


def test_a_jpeg_under_a_raw_name_is_read(scene, shown):
    content = encoded(scene, "JPEG")
    np.testing.assert_array_equal(shown(content, "a.dng"), Image.open(io.BytesIO(content)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC", "GIF", "JPEG2000"])
def test_the_hosts_limit_on_pixels_does_not_apply(tmp_path, scene, swapping_profile, monkeypatch, format):
    (tmp_path / "a").write_bytes(encoded(scene, format, icc_profile=swapping_profile))
    photo, config = Photo(tmp_path / "a", box=(2, 2, 90, 60)), ImageConfig((32,))
    expected = read_views(photo, config).pixels
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(read_views(photo, config).pixels, expected)


def test_decoding_leaves_pillows_globals_alone(tmp_path, scene):
    (tmp_path / "a.heic").write_bytes(encoded(scene, "HEIC"))
    program = """if True:
        import sys
        from PIL import Image, ImageFile
        Image.init()
        def state():
            return Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, dict(Image.OPEN), dict(Image.EXTENSION)
        before = state()
        from landmark_retrieval.data.photos.decoding import open_file
        size = open_file(open(sys.argv[1], 'rb'), '').convert('RGB').size
        print(size, state() == before, "pillow_heif" in sys.modules)
    """
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "a.heic"], capture_output=True, text=True)
    assert result.stdout == "(96, 64) True False\n", result.stderr


def seen(source):
    return read_views(source, ImageConfig((96,), "aspect")).pixels[0].astype(int)


@pytest.mark.parametrize(
    ("suffix", "white", "kind"),
    [("jp2", 65535, "u2"), ("tif", 4095, "u2"), ("png", 4095, "u2"), ("tif", 16383, "u2"), ("pfm", 1, "f4")],
)
def test_deep_colour_shows_the_picture_with_its_whites(tmp_path, scene, suffix, white, kind):
    pixels = np.array(scene)
    pixels[:8], pixels[-8:] = 255, 0
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == "jp2" else []
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), (pixels[..., ::-1] / 255 * white).astype(kind), lossless)
    assert np.abs(seen(path) - pixels).max() <= 2


@pytest.mark.parametrize(("no_data", "offset", "kind"), [(-9999, 2000, "f4"), (0, 29000, "u2"), (65535, 7000, "u2")])
def test_a_no_data_strip_does_not_flatten_a_thermal_picture(tmp_path, scene, no_data, offset, kind):
    grey = np.array(scene.convert("L"))
    grey[-1, :2] = 0, 255
    counts = grey.astype(kind) * 3 + offset
    counts[:8] = no_data
    Image.fromarray(counts).save(tmp_path / "a.tif")
    assert np.abs(seen(tmp_path / "a.tif")[8:, :, 0] - grey[8:]).max() <= 1


@pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK", "RGB"])
def test_a_turned_tiff_is_the_same_as_a_path_and_as_an_opened_image(tmp_path, scene, mode):
    scene.convert(mode).save(tmp_path / "a.tif", tiffinfo={274: 6})
    assert seen(tmp_path / "a.tif").shape == (96, 64, 3)
    np.testing.assert_array_equal(seen(Image.open(tmp_path / "a.tif")), seen(tmp_path / "a.tif"))


def test_a_jpeg_with_restart_markers_whose_second_half_is_zeros_is_truncated(tmp_path, scene):
    content = encoded(scene, "JPEG", restart_marker_rows=1, quality=95)
    (tmp_path / "a.jpg").write_bytes(content[: len(content) // 2] + bytes(len(content)))
    with pytest.raises(BadPhoto, match="truncated"):
        seen(tmp_path / "a.jpg")
