import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from landmark_retrieval import Model, Photo, UserError, init, load, recipe
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.gem import GeMHead
from landmark_retrieval.models.heads.netvlad import NetVLADHead

ATTENDED = ModelConfig("test_vit", "attended", pools=(1,), clusters=3, local_dim=8)


def test_gem_is_the_cubic_mean_of_the_positive_part():
    features = torch.tensor([[[[1.0, 2.0]], [[-5.0, 4.0]]]])
    expected = F.normalize(torch.tensor([[4.5, 32.0]]) ** (1 / 3))
    torch.testing.assert_close(GeMHead(2).pool(Features(features)), expected)


@torch.no_grad()
def test_the_attended_head_is_its_formula_on_timms_own_attention(tmp_path):
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", dynamic_img_size=True).eval()
    save_file(vit.state_dict(), tmp_path / "vit.safetensors")
    model, pixels = Model(ATTENDED, ImageConfig(), str(tmp_path / "vit.safetensors")), torch.rand(1, 3, 48, 80)
    model.head.netvlad.start_from(torch.randn(3, 8) / 3, alpha=1)
    attention, seen = vit.blocks[-1].attn, {}
    attention.fused_attn = False
    attention.qkv.register_forward_hook(lambda *call: seen.update(values=call[2][0, 1:, -64:]))
    attention.attn_drop.register_forward_hook(lambda *call: seen.update(weights=call[2][0, :, 0, 1:].mean(0)))
    token = vit.forward_features(model.backbone.normalised(pixels))[0, 0]
    layer, chosen = model.head.netvlad, seen["values"][seen["weights"].argsort(descending=True)[:5]]
    vectors = F.normalize(model.head.projection(chosen))
    residuals = sum((layer.weight @ x + layer.bias).softmax(0)[:, None] * (x - layer.centroids) for x in vectors)
    expected = torch.cat([F.normalize(residuals).flatten() / 3**0.5, F.normalize(token, dim=0)]) / 2**0.5

    torch.testing.assert_close(model(pixels)[0], expected, atol=1e-4, rtol=0)


def test_the_dinov2_recipe_starts_from_a_single_photo_and_describes_any_shape(photo_classes, tmp_path):
    small = {"model.backbone": "test_vit", "init.weights": "random", "model.clusters": 4, "init.photos": 1}
    model = load(init(photo_classes, out=tmp_path, config=recipe("dinov2", small | {"image.sizes": [128]})).model)
    descriptors = model.describe(
        [np.zeros((1, 1), np.uint8), np.zeros((20, 4000), np.uint8), photo_classes / "class_0/0.jpg"]
    )
    assert descriptors.shape == (3, 4 * 48 + 64)
    np.testing.assert_allclose(np.linalg.norm(descriptors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(("backbone", "shape"), [("test_vit", (128, 64, 3)), ("vgg11", (64, 32, 3))])
def test_a_box_is_enlarged_for_a_transformer_and_keeps_its_scale_for_convolutions(backbone, shape):
    model = Model(ModelConfig(backbone, "gem"), ImageConfig((128,), "aspect"))
    assert model.read(Photo(np.zeros((300, 400), np.uint8), box=(0, 0, 100, 200))).pixels[0].shape == shape


@pytest.mark.parametrize("head", ["token", "attended"])
def test_a_head_that_needs_a_class_token_refuses_a_convolutional_backbone(head):
    with pytest.raises(UserError, match="class token"):
        Model(ModelConfig("test_resnet", head, pools=(1,), local_dim=8), ImageConfig())


def test_netvlad_by_channel_is_transposed():
    features = Features(torch.randn(1, 6, 4, 5, generator=torch.Generator().manual_seed(0)))
    usual, by_channel = NetVLADHead(6, 3, (1,)), NetVLADHead(6, 3, (1,), by_channel=True)
    by_channel.load_state_dict(usual.state_dict())
    first, second = usual.pool(features), by_channel.pool(features)
    torch.testing.assert_close(second.view(6, 3), first.view(3, 6).T)
