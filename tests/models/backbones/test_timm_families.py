"""One small model of each family, against timm's own forward."""

import numpy as np
import pytest
import timm
import torch

from landmark_retrieval import Model, UserError, load, save
from landmark_retrieval.config import ImageConfig, ModelConfig

SMALL, ANY = {"depth": 2, "embed_dim": 48, "num_heads": 3}, {"dynamic_img_size": True}
SWIN = {"depths": [1, 2, 1, 1], "embed_dim": 24}
# A family's model, its options, and what timm needs to take a photo of 64 px.
TRANSFORMERS = {
    "deit_tiny_distilled_patch16_224": (SMALL, ANY),
    "deit3_small_patch16_224": (SMALL, ANY),
    "eva02_tiny_patch14_224": (SMALL | {"patch_size": 16}, ANY),
    "vit_small_patch16_dinov3": (SMALL, ANY),
    "vit_small_patch14_reg4_dinov2": (SMALL | {"patch_size": 16, "img_size": 96}, ANY),
    "beit_base_patch16_224": (SMALL, {"img_size": 64}),
    "beit3_base_patch16_224": (SMALL, ANY),
}
OTHERS = {
    "swin_tiny_patch4_window7_224": (SWIN, {"strict_img_size": False}),
    "maxvit_pico_rw_256": ({"depths": [1, 1, 1, 1]}, {"img_size": 64}),
    "test_resnet": ({}, {}),
}


def twins(name, head):
    """timm's network with every weight disturbed, so that no norm or scale is neutral, and ours with the same."""
    options, for_size = (TRANSFORMERS | OTHERS)[name]
    torch.manual_seed(0)
    theirs = timm.create_model(name, num_classes=0, **options, **for_size).eval()
    config = ModelConfig(name, head, pools=(1,), clusters=2, local_dim=4, backbone_options=options)
    ours = Model(config, ImageConfig((64,))).eval()
    own = dict(ours.backbone.named_parameters())
    order = sorted(theirs.named_parameters(), key=lambda item: _stage(item[0], len(ours.backbone.stages)))
    for (our_name, mine), (their_name, other) in zip(own.items(), order, strict=True):
        assert our_name.rpartition(".")[2] == their_name.rpartition(".")[2]
        mine.data.copy_(other.data.add_(0.1 * torch.randn(other.shape)))
    return ours, theirs


def _stage(name, stages):
    """Where a network is cut into stages, its blocks and last norm follow the rest."""
    return stages > 1 and name.startswith(("blocks.", "norm."))


@torch.no_grad()
@pytest.mark.parametrize("name", TRANSFORMERS | OTHERS)
def test_features_are_timms(name):
    (ours, theirs), pixels = twins(name, "gem"), torch.rand(2, 3, 64, 64)
    expected = theirs.forward_features(ours.backbone.normalised(pixels))
    features = ours.backbone.features(ours.backbone(pixels), (64, 64))
    if name in TRANSFORMERS:
        torch.testing.assert_close(features.token, expected[:, 0], atol=1e-4, rtol=1e-4)
        expected = expected[:, -16:].mT.unflatten(2, (4, 4))
    elif name.startswith("swin"):
        expected = expected.permute(0, 3, 1, 2)
    torch.testing.assert_close(features.map, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_the_attended_head_gets_timms_token_and_attention(name):
    (ours, theirs), pixels, seen = twins(name, "attended"), torch.rand(2, 3, 64, 64), []
    theirs.blocks[-1].attn.fused_attn = False
    theirs.blocks[-1].attn.attn_drop.register_forward_hook(lambda *call: seen.append(call[2]))
    token = theirs.forward_features(ours.backbone.normalised(pixels))[:, 0]
    features = ours.backbone.features(ours.backbone(pixels), (64, 64))
    torch.testing.assert_close(features.token, token, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(features.attention, seen[0][:, :, 0, -16:].mean(dim=1), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", TRANSFORMERS | OTHERS)
def test_each_is_saved_loaded_and_described_in_the_fast_precision(name, tmp_path):
    model, photo = twins(name, "attended" if name in TRANSFORMERS else "netvlad")[0], torch.rand(3, 50, 70)
    save(model, tmp_path)
    assert np.vdot(load(tmp_path).describe(photo), model.describe(photo, "float32")) > 0.9


@pytest.mark.parametrize("image", [ImageConfig((64, 96)), ImageConfig((64,), "aspect")])
def test_a_network_of_one_size_refuses_others(image):
    with pytest.raises(UserError, match="one size"):
        Model(ModelConfig("beit_base_patch16_224", "token", backbone_options=SMALL), image).describe(
            torch.rand(3, 9, 9)
        )


@pytest.mark.parametrize(("name", "side"), [("vgg11", 504), ("test_resnet", 504), ("test_vit", 512)])
def test_only_a_network_that_needs_whole_patches_rounds_504_px(name, side):
    model = Model(ModelConfig(name, "gem"), ImageConfig((504,)))
    assert model.read(torch.rand(3, 9, 9)).pixels[0].shape == (side, side, 3)
    model.preprocessing = 1
    assert model.read(torch.rand(3, 9, 9)).pixels[0].shape == (512, 512, 3)


@pytest.mark.parametrize("option", ["checkpoint_path", "pretrained_cfg_overlay", "pretrained"])
def test_a_saved_model_cannot_make_timm_read_other_files(option):
    with pytest.raises(UserError, match=option):
        Model(ModelConfig("test_resnet", backbone_options={option: "other.pth"}), ImageConfig())
