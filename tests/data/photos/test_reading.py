import io
import multiprocessing
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto, Photo, listed, read_views

COLOURS = np.array([[(220, 30, 30), (30, 200, 40)], [(20, 40, 210), (240, 240, 240)]], np.uint8)
PICTURE = Image.fromarray(COLOURS.repeat(64, 0).repeat(96, 1))
BILINEAR = Image.Resampling.BILINEAR
SMALL = ImageConfig(sizes=(32,))


def quarters(photo):
    """The colour in the middle of each quarter."""
    return read_views(photo, SMALL).pixels[0][8::16, 8::16].astype(int)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [PICTURE.rotate(180)]}),
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("RGB", "WEBP", {}),
        ("RGB", "AVIF", {}),
        ("RGB", "TIFF", {}),
        ("CMYK", "TIFF", {}),
        ("RGB", "GIF", {}),
        ("RGB", "BMP", {}),
        ("RGB", "JPEG", {"icc_profile": b"not a profile"}),
        ("RGB", "JPEG", {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}),
    ],
)
def test_every_format_gives_the_same_picture_under_any_extension(tmp_path, mode, format, options):
    PICTURE.convert(mode).save(tmp_path / "photo.JPG", format, **options)
    np.testing.assert_allclose(quarters(tmp_path / "photo.JPG"), COLOURS, atol=6)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
def test_exif_rotation_is_applied_once(tmp_path, format):
    sideways, exif = PICTURE.transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[0x0112] = 6
    if format == "HEIC":
        pillow_heif.from_pillow(sideways).save(tmp_path / "photo", exif=exif.tobytes())
    else:
        sideways.save(tmp_path / "photo", format, exif=exif)
    np.testing.assert_allclose(quarters(tmp_path / "photo"), COLOURS, atol=8)


def test_benchmark_photos_are_read_as_stored_and_turned_on_request(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(path := tmp_path / "photo.jpg", exif=exif)
    np.testing.assert_allclose(quarters(Photo(path, as_stored=True)), COLOURS, atol=6)
    np.testing.assert_allclose(quarters(Photo(path, as_stored=True, turns=1)), np.rot90(COLOURS, -1), atol=6)
    assert read_views(path, SMALL).size == (192, 128)


def test_a_colour_profile_is_applied_as_a_viewer_would(tmp_path, swapping_profile):
    PICTURE.save(tmp_path / "photo.png", icc_profile=swapping_profile)
    np.testing.assert_allclose(quarters(tmp_path / "photo.png"), COLOURS[..., ::-1], atol=2)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bit_grey_keeps_its_tones(tmp_path, format):
    grey = np.asarray(PICTURE.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "photo", format)
    np.testing.assert_array_equal(quarters(tmp_path / "photo"), quarters(grey))


def test_transparency_shows_white(tmp_path):
    Image.new("RGBA", (40, 40), (255, 0, 0, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (40, 40), 0).save(tmp_path / "palette.png", transparency=0)
    assert quarters(tmp_path / "alpha.png").min() == quarters(tmp_path / "palette.png").min() == 255


def test_images_arrays_and_tensors_are_the_same_photo():
    array = np.array(PICTURE)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for photo in PICTURE, array, array / 255, tensor, tensor / 255:
        np.testing.assert_array_equal(quarters(photo), COLOURS)


@pytest.mark.parametrize(
    "array", [np.full((9, 9, 3), 200.0), np.zeros((3, 20, 20), np.uint8), np.zeros((9, 9), int), 7]
)
def test_arrays_of_unclear_meaning_are_refused(array):
    with pytest.raises(BadPhoto):
        read_views(array, SMALL)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sampled_from([1, 20, 333, 4000]), st.integers(1, 300), st.sampled_from(["square", "aspect"]))
def test_any_shape_comes_out_large_enough_for_the_pools(width, height, resize):
    (pixels,) = read_views(Image.new("L", (width, height)), ImageConfig((96,), resize), stride=16, smallest=48).pixels
    assert max(pixels.shape) == 96
    assert min(pixels.shape[:2]) in (48, 64, 80, 96)


def test_a_box_is_stretched_when_square_and_keeps_its_photos_scale_otherwise():
    photo = Photo(PICTURE, box=(96, 0, 192, 64))
    assert read_views(photo, ImageConfig((96,), "square")).pixels[0].shape == (96, 96, 3)
    (pixels,) = read_views(photo, ImageConfig((96,), "aspect")).pixels
    assert pixels.shape == (32, 48, 3)
    assert (pixels == COLOURS[0, 1]).all()


@pytest.mark.parametrize("box", [(300, 0, 400, 50), (50, 50, 10, 90), (0, 0, float("nan"), 9)])
def test_a_box_without_pixels_is_refused(box):
    with pytest.raises(BadPhoto, match=r"holds none of its 192 × 128|two corners"):
        read_views(Photo(PICTURE, box=box), SMALL)


def test_a_box_in_fractions_is_refused():
    with pytest.raises(BadPhoto, match="in pixels"):
        read_views(Photo(PICTURE, box=(0.1, 0.1, 0.9, 0.9)), SMALL)


def encoded(format):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(content := io.BytesIO(), format)
    return content.getvalue()


def png_claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return encoded("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded("PNG")[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not an image"),
        (b"<html>404</html>", "not an image"),
        (encoded("JPEG")[:1500], "truncated"),
        (png_claiming(17_000), "limit of 256,000,000 pixels"),
        (png_claiming(90_000), "limit of 256,000,000 pixels"),
    ],
    ids=["empty", "page", "truncated", "large", "huge"],
)
def test_a_bad_file_is_named_with_its_reason(tmp_path, content, reason):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(BadPhoto, match=f"bad.jpg.*{reason}"):
        read_views(tmp_path / "bad.jpg", SMALL)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "GIF", "BMP"])
def test_a_file_cut_anywhere_is_never_read_as_whole(tmp_path, format):
    content = encoded(format)
    for length in np.linspace(1, 0.9 * len(content), 12, dtype=int):
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(BadPhoto):
            read_views(tmp_path / "cut", SMALL)


def test_a_hundred_megapixels_are_read_without_a_warning(tmp_path, recwarn):
    Image.new("L", (10_000, 10_000), 90).save(tmp_path / "large.jpg")
    assert (quarters(tmp_path / "large.jpg") == 90).all()
    assert not recwarn.list


def test_a_photo_that_does_not_fit_in_memory_is_named(tmp_path, monkeypatch):
    Image.new("RGB", (9, 9)).save(tmp_path / "big.png")
    monkeypatch.setattr("landmark_retrieval.data.photos.colour.flatten", lambda *_: bytearray(2**62))
    with pytest.raises(BadPhoto, match=r"big\.png: too large for the memory"):
        read_views(tmp_path / "big.png", ImageConfig())


def test_a_bad_photo_comes_back_from_a_process_pool(tmp_path):
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(BadPhoto) as caught:
        pool.apply_async(read_views, (tmp_path / "absent.jpg", SMALL)).get(timeout=30)
    assert caught.value.reason == "No such file or directory"
    assert str(caught.value) == f"Cannot read {tmp_path / 'absent.jpg'}: No such file or directory."


def test_a_path_finds_its_file_however_the_accent_is_encoded(tmp_path):
    PICTURE.save(tmp_path / "cafe\u0301.png")
    np.testing.assert_array_equal(quarters(tmp_path / "caf\u00e9.png"), COLOURS)


@pytest.fixture(params=[(131, 99), (298, 202), (516, 392)], ids=["half", "quarter", "eighth"])
def textured_jpeg(request, tmp_path):
    """Fine detail and sides that blocks do not tile, stored sideways: where two ways of shrinking differ most."""
    noise = np.random.default_rng(0).integers(40, 216, request.param, np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise).convert("RGB").save(tmp_path / "photo.jpg", exif=exif)
    return tmp_path / "photo.jpg"


def at_48(photo, **options):
    return read_views(photo, ImageConfig((48,)), **options).pixels[0].astype(int)


@pytest.mark.parametrize(("version", "as_stored"), [(1, False), (2, True)])
def test_a_jpeg_is_decoded_at_a_fraction(textured_jpeg, version, as_stored):
    with Image.open(textured_jpeg) as drafted:
        drafted.draft(None, (48, 48))
        expected = (drafted if as_stored else ImageOps.exif_transpose(drafted)).resize((48, 48), BILINEAR)
    np.testing.assert_array_equal(at_48(Photo(textured_jpeg, as_stored=as_stored), version=version), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_a_pillow_image_agrees_with_its_path_and_is_left_as_it_is(textured_jpeg, version):
    expected = at_48(textured_jpeg, version=version)
    with Image.open(textured_jpeg) as image, Image.open(textured_jpeg) as untouched:
        np.testing.assert_array_equal(at_48(image, version=version), expected)
        image.load()
        assert np.abs(at_48(image, version=version) - expected).mean() < 0.5
        assert (image.size, image.info, image.tobytes()) == (untouched.size, untouched.info, untouched.tobytes())
        image.paste("black", (0, 0, *image.size))
        assert not at_48(image, version=version).any()


def test_an_array_agrees_with_its_jpeg_but_in_version_1_is_resized_whole(textured_jpeg):
    with Image.open(textured_jpeg) as image:
        upright = ImageOps.exif_transpose(image)
    assert np.abs(at_48(np.asarray(upright)) - at_48(textured_jpeg)).mean() < 0.5
    np.testing.assert_array_equal(at_48(np.asarray(upright), version=1), upright.resize((48, 48), BILINEAR))


@pytest.mark.parametrize(
    ("size", "resize", "sides", "expected"),
    [
        (504, "square", (400, 300), (504, 504)),
        (504, "aspect", (400, 300), (504, 384)),
        (506, "aspect", (999, 1000), (506, 506)),
        (336, "aspect", (400, 300), (336, 256)),
    ],
)
def test_an_exact_size_is_not_rounded_to_the_stride(size, resize, sides, expected):
    (pixels,) = read_views(Image.new("L", sides), ImageConfig((size,), resize), stride=16, exact_sizes=True).pixels
    assert pixels.shape[1::-1] == expected


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_files_bytes_read_as_the_file_does(tmp_path, format, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(tmp_path / "photo", format, exif=exif)
    [content] = listed(kind((tmp_path / "photo").read_bytes()))
    given, expected = read_views(content, SMALL), read_views(tmp_path / "photo", SMALL)
    np.testing.assert_array_equal(given.pixels, expected.pixels)
    assert given.size == expected.size


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (b"P5 20000 20000 255 ", "above the limit"), (b"8BPS" + bytes(40), "Photoshop is not supported")],
)
def test_bad_bytes_are_refused_as_their_file_is(content, reason):
    with pytest.raises(BadPhoto, match=f"the bytes given: {reason}"):
        read_views(content, SMALL)
