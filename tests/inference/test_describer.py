import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from landmark_retrieval import Describer, Model, Runtime, UserError, load
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.training import initialisation

needs_avx2 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 needs AVX2")


@pytest.fixture
def model(tiny_model):
    return load(tiny_model)


@pytest.fixture
def photos(photo_classes):
    return sorted(photo_classes.glob("*/[01].jpg"))


def test_a_descriptor_is_the_papers_formula_on_timms_vgg(model, photos):
    vgg = timm.create_model("vgg11", mlp_ratio=1 / 4096).features[:-2].double()
    for theirs, ours in zip(vgg.parameters(), model.backbone.parameters(), strict=True):
        theirs.data.copy_(ours)
    pixels = np.array(Image.open(photos[0]).resize((64, 64), Image.Resampling.BILINEAR)) / 255
    normalised = torch.tensor((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    conv5 = vgg(normalised.permute(2, 0, 1))
    layer, residuals = model.head.netvlad, 0
    for side in 2, 3:
        for y, x in np.ndindex(5 - side, 5 - side):
            vector = F.normalize(conv5[:, y : y + side, x : x + side].amax(dim=(1, 2)), dim=0)
            assignment = (layer.weight.double() @ vector + layer.bias).softmax(0)
            residuals += assignment[:, None] * (vector - layer.centroids)
    expected = F.normalize(F.normalize(residuals, dim=1).flatten(), dim=0).detach()

    np.testing.assert_allclose(model.describe(photos[0], "float32")[0], expected, atol=1e-4)
    np.testing.assert_allclose(
        model(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0].detach(), expected, atol=1e-4
    )


def test_several_resolutions_are_summed_and_normalised(model, photos):
    def at(*sizes):
        model.image = ImageConfig(sizes)
        return model.describe(photos[:2], "float32")

    summed = at(64) + at(96)
    np.testing.assert_allclose(at(64, 96), summed / np.linalg.norm(summed, axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_descriptor_does_not_depend_on_the_photos_around_it(model, photos, precision):
    together = model.describe([np.zeros((9, 9), np.uint8), *photos[:3]], precision)
    np.testing.assert_allclose(model.describe(photos[1], precision)[0], together[2], atol=1e-4)


def test_describing_leaves_the_thread_count_as_it_was(model, photos):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    model.describe(photos[:4], "float32")
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == 2


def relative_error(describer, model, photo, start=0, stop=None):
    pixels = torch.from_numpy(model.read(photo).pixels[0])[None].permute(0, 3, 1, 2)
    with torch.no_grad():
        hidden = model.backbone(pixels, 0, start)
        exact = model.backbone(hidden, start, stop)
        return float((describer.network.stages(hidden, start, stop) - exact).norm() / exact.norm())


@pytest.mark.parametrize("precision", [pytest.param("int8", marks=needs_avx2), "bfloat16", "float16"])
@pytest.mark.parametrize(("start", "stop"), [(0, None), (0, 4), (4, None)])
def test_fast_precisions_follow_float32_over_any_stages(model, photos, precision, start, stop):
    assert 0 < relative_error(Describer(model, Runtime("cpu", precision)), model, photos[0], start, stop) < 0.06


@needs_avx2
def test_int8_ranges_fitted_on_a_black_photo_hold_for_bright_ones(model, photos):
    initialisation.calibrate(model, [np.zeros((64, 64), np.uint8)])
    assert relative_error(Describer(model, Runtime("cpu", "int8")), model, photos[0]) < 0.06


@needs_avx2
def test_int8_gives_the_same_descriptor_without_vnni(tiny_model, model, photos, tmp_path):
    script = (
        "import sys, numpy, landmark_retrieval as r; numpy.save(sys.argv[1], r.load(sys.argv[2]).describe(sys.argv[3]))"
    )
    command = [sys.executable, "-c", script, tmp_path / "avx2.npy", tiny_model, photos[0]]
    subprocess.run(command, env={**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)
    assert np.vdot(np.load(tmp_path / "avx2.npy"), model.describe(photos[0], "int8")) > 0.999


@pytest.mark.parametrize(
    ("backbone", "head", "dim"),
    [
        ("test_resnet", "netvlad", 3 * 96),
        ("test_efficientnet", "gem", 64),
        ("test_vit", "token", 64),
        ("test_vit", "netvlad", 3 * 64),
    ],
)
def test_other_backbones_describe_photos_of_any_shape_and_split_into_stages(backbone, head, dim):
    model = Model(ModelConfig(backbone, head, clusters=3), ImageConfig((128,), "aspect"))
    descriptors = model.describe([np.full(shape, 99, np.uint8) for shape in [(1, 1), (20, 4000), (90, 60)]])
    assert descriptors.shape == (3, dim)
    np.testing.assert_allclose(np.linalg.norm(descriptors, axis=1), 1, atol=1e-5)
    pixels = torch.rand(1, 3, 96, 128)
    assert torch.equal(model.backbone(model.backbone(pixels, 0, 1), 1), model.backbone(pixels))


@pytest.mark.parametrize(
    ("runtime", "message"), [(Runtime(device="cuda:99"), "not available"), (Runtime("cpu", "int8"), "needs a VGG")]
)
def test_a_runtime_that_cannot_work_is_refused(runtime, message):
    with pytest.raises(UserError, match=message):
        Describer(Model(ModelConfig("test_resnet"), ImageConfig()), runtime)


def test_a_model_that_overflows_is_an_error_and_not_a_descriptor(model, photos):
    model.head.netvlad.centroids.data.fill_(float("inf"))
    with pytest.raises(UserError, match="not finite"):
        model.describe(photos[0], "float32")
