import pytest
import torch
import torch.nn.functional as F

from landmark_retrieval import Describer, Model, Runtime
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.models.backbones.onednn import attention, on_onednn

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="oneDNN is used on x86 alone")


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.5}, {"attn_mask": torch.eye(550) == 0}])
def test_attention_is_torchs_with_and_without_options(options):
    operands = torch.randn(3, 2, 4, 550, 16, generator=torch.Generator().manual_seed(0)) + 2

    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, **options)

    torch.testing.assert_close(on_onednn(attend)(*operands), attend(*operands), atol=1e-4, rtol=0)


@pytest.mark.parametrize("tokens", [1, 37, 550])
def test_attention_in_bfloat16_holds_up_where_the_keys_share_a_large_part(tokens):
    queries, keys, values = torch.randn(3, 2, 3, tokens, 16, generator=torch.Generator().manual_seed(0))
    found = attention(queries, keys + 4, values, torch.bfloat16)
    torch.testing.assert_close(found.float(), F.scaled_dot_product_attention(queries, keys, values), atol=0.04, rtol=0)


@pytest.mark.parametrize(("precision", "cosine"), [("float32", 0.99999), ("bfloat16", 0.99)])
@pytest.mark.parametrize("options", [{}, {"reg_tokens": 2, "no_embed_class": True}])
def test_a_transformer_gives_the_descriptors_of_the_plain_module(precision, cosine, options):
    torch.manual_seed(0)
    model, pixels = (
        Model(ModelConfig("test_vit", "token", backbone_options=options), ImageConfig()),
        torch.rand(2, 3, 176, 208),
    )
    found = Describer(model, Runtime(device="cpu", precision=precision)).network([pixels])
    assert (found * model(pixels)).sum(dim=1).min() > cosine
