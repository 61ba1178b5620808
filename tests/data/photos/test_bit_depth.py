import io

import numpy as np
import pytest
from PIL import Image

BITS, POLARITY, ORIENTATION, CHANNELS, FORMAT = 258, 262, 274, 277, 339


@pytest.fixture
def grey(scene):
    return np.asarray(scene.convert("L")).astype(int)


def packed(samples, bits):
    return np.packbits(samples.astype(int)[..., None] >> np.arange(bits)[::-1] & 1).tobytes()


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_declared_depth_sets_the_white(grey, shown, tiff_of, bits):
    dim = grey // 2
    content = tiff_of(packed(np.round(dim * (2**bits - 1) / 255), bits), {BITS: bits})
    np.testing.assert_allclose(shown(content)[..., 0], dim, atol=1)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        *[("u2", gain, 0) for gain in (1, 4, 16, 64, 257)],
        ("u2", 4, 4000),
        ("u2", 4, 3000),
        ("u2", 20, 28000),
        ("u4", 2**24, 0),
        ("i1", 1, -128),
        ("i2", 257, -32768),
        ("i2", 8, -1000),
        ("i4", 5000, 10**6),
        ("f4", 1 / 255, 0),
        ("f4", 1, 0),
        ("f4", 0.1, -5),
        ("f4", 0.1, 280),
        ("f4", 1e-6, 0),
        ("f8", 0.1, 20),
    ],
)
def test_samples_on_any_scale_show_the_picture(grey, shown, tiff_of, dtype, gain, offset):
    samples = (grey * gain + offset).astype(f"<{dtype}")
    tags = {BITS: 8 * samples.itemsize, FORMAT: "uif".index(dtype[0]) + 1}
    np.testing.assert_allclose(shown(tiff_of(samples.tobytes(), tags))[..., 0], grey, atol=1)


def test_colour_in_floats_shows_the_picture(scene, shown, tiff_of):
    samples = (np.asarray(scene) / 255).astype("<f4")
    content = tiff_of(samples.tobytes(), {BITS: 32, FORMAT: 3, CHANNELS: 3, POLARITY: 2})
    np.testing.assert_array_equal(shown(content), scene)


@pytest.mark.parametrize("bits", [14, 16])
def test_a_deep_tiffs_polarity_and_orientation_are_followed(grey, shown, tiff_of, bits):
    stored = np.round(np.rot90(255 - grey) * (2**bits - 1) / 255)
    strip = stored.astype("<u2").tobytes() if bits == 16 else packed(stored, bits)
    content = tiff_of(strip, {BITS: bits, POLARITY: 0, ORIENTATION: 6}, size=(64, 96))
    np.testing.assert_allclose(shown(content)[..., 0], grey, atol=1)


def test_dead_hot_and_missing_samples_do_not_set_the_range(grey, shown, tiff_of):
    samples = (grey * 4 + 4000).astype("<f4")
    samples[30, :4], grey[30, :4] = (0, 65535, np.nan, np.inf), (0, 255, 0, 255)
    np.testing.assert_allclose(shown(tiff_of(samples.tobytes(), {BITS: 32, FORMAT: 3}))[..., 0], grey, atol=1)


def as_png(samples):
    Image.fromarray(samples.astype(np.uint16)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_a_muted_or_blank_sixteen_bit_photo_keeps_its_tones(grey, shown):
    for tones in grey // 2 + 60, grey * 0 + 128:
        np.testing.assert_array_equal(shown(as_png(tones * 257))[..., 0], tones)


def test_version_1_scales_counts_by_the_range_of_sixteen_bits(grey, shown):
    counts = grey * 4 + 4000
    np.testing.assert_array_equal(shown(as_png(counts), version=1)[..., 0], np.round(counts / 257))
