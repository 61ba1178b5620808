import pytest
import torch
import torch.nn.functional as F

from landmark_retrieval.inference.precisions import is_x86
from landmark_retrieval.models.backbones import int8_layers
from landmark_retrieval.models.backbones.int8_layers import Int8Convolution, in_bands, max_pool


def noise(*shape):
    values = torch.randint(0, 256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return values.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize("size", [(2, 2), (3, 8), (9, 5)])
def test_the_pool_is_torchs(side, size):
    x = noise(2, 4, *size)
    assert torch.equal(max_pool(x, side).float(), F.max_pool2d(x.float(), side, 2, side - 2))


@pytest.mark.skipif(not is_x86(torch.device("cpu")), reason="int8 needs AVX2")
@pytest.mark.parametrize(("side", "channels"), [(1, 8), (1, 9000), (3, 8)])
def test_a_shortcut_is_added_before_the_relu_and_the_sum_saturates(side, channels):
    torch.manual_seed(0)
    weight, bias = torch.randint(-63, 64, (channels, 4, side, side)).float(), 100 * torch.randn(channels)
    weight[:, 0, 0, 0] = 63  # so that no weight is rounded
    x, shortcut = noise(2, 4, 5, 7), noise(2, channels, 5, 7)
    expected = (F.conv2d(x.float(), weight, bias, padding=side // 2) / 64 + shortcut).clamp(0, 255)
    assert (expected.min(), expected.max()) == (0, 255)
    convolution = Int8Convolution(weight, bias, torch.ones(4), torch.full((channels,), 64.0))
    torch.testing.assert_close(convolution(x, shortcut).float(), expected, atol=0.501, rtol=0)


@pytest.mark.parametrize("height", [64, 65, 99, 102])
def test_bands_join_without_a_seam(monkeypatch, height):
    monkeypatch.setattr(int8_layers, "_BAND_BYTES", 1)
    x, calls = noise(2, 3, height, 6).float(), []

    def layers(band):
        calls.append(band)
        return F.max_pool2d(F.avg_pool2d(band, 5, 1, 2), 2)

    banded = in_bands(layers, x, stride=2, reach=2, depth=3)
    assert len(calls) > 2
    assert torch.equal(banded, layers(x))
