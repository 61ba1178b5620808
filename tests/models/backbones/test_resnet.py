"""The int8 form of small ResNets, against their own float32 layers."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
import torch
from torch import nn

from landmark_retrieval import Describer, Model, Runtime, UserError, load, save
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.inference.precisions import is_x86
from landmark_retrieval.models.backbones import int8_layers

pytestmark = pytest.mark.skipif(not is_x86(torch.device("cpu")), reason="int8 needs AVX2")

SMALL = {"layers": [2, 1, 2, 2], "channels": [64, 16, 16, 96], "zero_init_last": False}
SCENES = sample_facades(5, size=112)
PIXELS = torch.from_numpy(np.stack(SCENES[3:]))[:, :101, :91].permute(0, 3, 1, 2)


def resnet(name, layout=2, head="gem", **options):
    """With every batch norm disturbed, so that none is neutral. As after training, a block adds little to its input."""
    torch.manual_seed(0)
    model = Model(ModelConfig(name, head, backbone_options=SMALL | options), ImageConfig((96,)), layout=layout)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for each in layer.weight.data, layer.bias.data, layer.running_mean, layer.running_var:
                each += 0.1 * torch.randn(len(each))
        elif hasattr(layer, "bn2"):
            getattr(layer, "bn3", layer.bn2).weight.data *= 0.4
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def model(request):
    """Do not change it."""
    model = resnet(request.param)
    model.backbone.calibrate(SCENES[:3])
    return model


def int8(model):
    return Describer(model, Runtime("cpu", "int8")).network.stages


def error(fast, exact):
    assert fast.shape == exact.shape
    return float((fast - exact).norm() / exact.norm())


def test_int8_follows_float32_over_any_stages_and_leaves_its_input(model):
    stages = int8(model)
    for start, stop in combinations(range(6), 2):
        hidden = model.backbone(PIXELS, 0, start)
        before = hidden.clone()
        assert error(stages(hidden, start, stop), model.backbone(hidden, start, stop)) < 0.05
        assert torch.equal(hidden, before)


@pytest.mark.parametrize("size", [(32, 32), (32, 91), (33, 35), (98, 64)])
def test_int8_takes_any_size(model, size):
    pixels = PIXELS[:, :, : size[0], : size[1]]
    assert error(int8(model)(pixels), model.backbone(pixels)) < 0.05


def test_int8_is_the_same_alone_in_a_batch_and_among_threads(model):
    stages = int8(model)
    with ThreadPoolExecutor(4) as pool:
        alone = torch.cat(list(pool.map(stages, PIXELS.split(1) * 8)))
    assert torch.equal(alone, stages(PIXELS).repeat(8, 1, 1, 1))


@pytest.mark.parametrize("height", [301, 302, 303, 304])
def test_a_large_photo_in_bands_is_the_same_to_the_bit(model, monkeypatch, height):
    stages, tall = int8(model), PIXELS.repeat(1, 1, 4, 1)[:, :, :height]
    whole = stages(tall, 0, 2)
    monkeypatch.setattr(int8_layers, "_BAND_BYTES", 1)
    assert torch.equal(stages(tall, 0, 2), whole)


@pytest.mark.parametrize("model", ["resnet50"], indirect=True)
def test_a_saved_model_takes_int8_and_answers_alike_without_vnni(model, tmp_path):
    save(model, tmp_path / "model")
    np.save(tmp_path / "photo.npy", SCENES[4])
    script = (
        "import numpy as n, landmark_retrieval as r; n.save('out.npy', r.load('model').describe(n.load('photo.npy')))"
    )
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), model.describe(SCENES[4], "int8"), atol=1e-6)


def test_frozen_stages_give_the_same_after_later_ones_are_trained(model):
    trained = copy.deepcopy(model)
    for frozen in 3, 1:
        trained.backbone.stages[frozen][-1][0].conv1.weight.mul_(3)
        trained.backbone.calibrate(SCENES[:3])
        assert torch.equal(int8(trained)(PIXELS, 0, frozen), int8(model)(PIXELS, 0, frozen))


def test_ranges_are_fitted_again_when_only_a_norms_statistics_change(model):
    changed = copy.deepcopy(model)
    changed.backbone.stages[0][1].running_var.div_(100)
    assert error(int8(changed)(PIXELS), changed.backbone(PIXELS)) < 0.05


def test_auto_passes_over_int8_where_it_would_blur_the_photos_together(model):
    drowned = copy.deepcopy(model)
    drowned.backbone.stages[0][1].bias.add_(1000)  # the whole photo is now within one step
    drowned.backbone.calibrate(SCENES[:3])
    assert Describer(model, Runtime("cpu")).precision == "int8"
    assert Describer(drowned, Runtime("cpu")).precision != "int8"


def test_auto_passes_over_int8_for_a_head_that_the_trial_does_not_cover(model):
    other = resnet(model.config.backbone, head="netvlad")
    other.backbone.load_state_dict(model.backbone.state_dict())
    other.backbone.keep_calibration()
    assert Describer(other, Runtime("cpu")).precision != "int8"


def test_a_hook_is_not_passed_over(model):
    hooked = copy.deepcopy(model)
    hooked.backbone.stages[2].register_forward_hook(lambda *call: 2 * call[2])
    assert Describer(hooked, Runtime("cpu")).precision != "int8"


@pytest.mark.parametrize(
    "options",
    [
        {"avg_down": True},
        {"stem_type": "deep"},
        {"cardinality": 2},
        {"output_stride": 16},
        {"act_layer": "silu"},
        {"down_kernel_size": 3},
        {"replace_stem_pool": True},
        {"block_args": {"attn_layer": "se"}},
    ],
)
def test_other_variants_have_no_int8(options):
    with pytest.raises(UserError, match="plain ResNet"):
        int8(resnet("resnet50", **options))


def test_a_model_of_the_first_layout_keeps_its_weights_file_and_its_precision(tmp_path):
    save(old := resnet("resnet18", layout=1), tmp_path)
    assert not any("ranges" in name for name in old.backbone.current_state())
    assert Describer(load(tmp_path), Runtime("cpu")).precision != "int8"
