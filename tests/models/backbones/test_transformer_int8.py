import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from landmark_retrieval import Describer, Model, Runtime, UserError
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.models.backbones.transformer_int8 import Int8Linear

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 runs on x86 alone")


def transformer(**options):
    torch.manual_seed(0)
    return Model(ModelConfig("test_vit", "token", backbone_options=options), ImageConfig()).eval()


@torch.no_grad()
@pytest.mark.parametrize("after_gelu", [False, True])
def test_quiet_tokens_keep_their_precision_beside_loud_ones(after_gelu):
    torch.manual_seed(0)
    layer, gains, x = nn.Linear(96, 40), torch.randn(40), torch.randn(9, 96) * torch.logspace(0, 4, 9)[:, None]
    x = F.gelu(x) if after_gelu else x
    expected, found = gains * layer(x), Int8Linear(layer, gains, -0.17 if after_gelu else None)(x.clone())
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.03


def test_without_vnni_the_largest_products_do_not_overflow():
    script = """
import torch
from landmark_retrieval.models.backbones.transformer_int8 import Int8Linear

torch.manual_seed(0), torch.set_grad_enabled(False)
layer, x = torch.nn.Linear(510, 48, bias=False), torch.tensor([[3.0], [-3], [0]]).repeat(1, 510)
for row, period in enumerate([1, 2, 3, 4] * 4):  # large weights in every arrangement of neighbours
    layer.weight[row] = (torch.arange(510) % period == row // 4 % period).float()
torch.testing.assert_close(Int8Linear(layer)(x.clone()), layer(x), rtol=0.01, atol=0.1)
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})


@pytest.mark.parametrize(
    "options", [{}, {"reg_tokens": 2, "no_embed_class": True, "init_values": 0.5}, {"qkv_bias": False}]
)
def test_auto_is_int8_and_follows_the_plain_module_at_every_shape(options):
    model = transformer(**options)
    describer = Describer(model, Runtime(device="cpu"))
    assert describer.precision == "int8"
    for shape in (2, 3, 64, 96), (1, 3, 96, 64), (1, 3, 64, 96), (1, 3, 352, 352):
        pixels = torch.randint(0, 256, shape, dtype=torch.uint8)
        assert (describer.network([pixels]) * model(pixels)).sum(dim=1).min() > 0.995


def test_a_block_with_a_hook_or_other_layers_is_never_passed_over():
    hooked = transformer()
    hooked.backbone.stages[2].mlp.register_forward_hook(lambda *_: None)
    for model in hooked, transformer(qk_norm=True), transformer(act_layer="relu"):
        assert Describer(model, Runtime(device="cpu")).precision != "int8"
        with pytest.raises(UserError, match="int8 needs"):
            Describer(model, Runtime(device="cpu", precision="int8"))


@torch.no_grad()
def test_weights_that_int8_cannot_follow_stay_in_floats():
    model = transformer()
    for block in model.backbone.stages[1:-1]:
        # One input is made a thousand times louder, and its weights as much smaller: the same network in float32.
        block.norm2.weight[0] *= 1000
        block.mlp.fc1.weight[:, 0] /= 1000
        block.mlp.fc2.weight *= 50
    assert Describer(model, Runtime(device="cpu")).precision != "int8"


@pytest.mark.parametrize(("head", "is_int8"), [("attended", False), ("adaptive", True)])
def test_a_head_that_chooses_among_patches_stays_in_floats(head, is_int8):
    model = Model(ModelConfig("test_vit", head, (1,), 4, 8), ImageConfig())
    assert (Describer(model, Runtime(device="cpu")).precision == "int8") == is_int8
