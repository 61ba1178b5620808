from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import Photo, load
from landmark_retrieval.config import ImageConfig, ViewConfig
from landmark_retrieval.data.photos.reading import read_views
from landmark_retrieval.data.photos.resizing import wanted_sides

SHRINK = ImageConfig((64,), "shrink")
EXACT = ViewConfig("lanczos", reduced_decoding=False, as_stored=True)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def test_shrinking_with_lanczos_gives_the_size_of_pillows_thumbnail():
    for size in [(128, side) for side in range(1, 260)] + [(side, 128) for side in range(1, 128)] + [(30, 64)]:
        image = Image.new("L", size)
        image.thumbnail((64, 64))
        assert wanted_sides(size, max(size), 64, "shrink", "lanczos") == image.size, size


def test_a_box_keeps_its_photos_scale():
    whole = noise(301, 200)
    expected = whole.crop((10.4, 20.5, 250.6, 133))
    expected.thumbnail((64 * 241 / 301,) * 2, Image.Resampling.LANCZOS)
    (pixels,) = read_views(Photo(whole, (10.4, 20.5, 250.6, 133)), SHRINK, views=EXACT).pixels
    assert np.array_equal(pixels, expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_as_stored_ignores_exif(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise(40, 30).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_views(tmp_path / "a.png", SHRINK, views=EXACT).pixels[0], noise(40, 30))
    if orientation == 6:  # the box is on the upright photo, whose top left is the stored one's bottom left
        (pixels,) = read_views(Photo(tmp_path / "a.png", (0, 0, 10, 20)), SHRINK, views=EXACT).pixels
        assert np.array_equal(pixels, np.asarray(noise(40, 30))[20:, :20])


def test_scales_never_go_below_the_smallest_side():
    views = read_views(noise(64, 20), SHRINK, smallest=16, views=replace(EXACT, scales=(1, 0.5)))
    assert [each.shape for each in views.pixels] == [(20, 64, 3), (16, 32, 3)]


def test_views_count_in_the_fingerprint_only_when_set(tiny_model):
    model = load(tiny_model)
    usual = model.fingerprint()
    assert model.description()["views"] == {}
    model.views = ViewConfig(filter="area")
    assert model.fingerprint() != usual
