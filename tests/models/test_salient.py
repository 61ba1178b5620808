import torch

from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.adaptive import AdaptiveHead
from landmark_retrieval.models.heads.salient import SalientHead


def test_it_starts_as_the_adaptive_head_and_its_saliency_gets_the_true_gradient():
    torch.manual_seed(0)
    features = Features(torch.randn(2, 6, 3, 4).double(), torch.randn(2, 6).double(), torch.rand(2, 12).double())
    head, adaptive = SalientHead(6, 3, 4).double(), AdaptiveHead(6, 3, 4, token_share=0).double()
    head.load_state_dict(adaptive.state_dict(), strict=False)
    torch.testing.assert_close(head(features), adaptive(features), atol=1e-4, rtol=0)

    def described(weight):
        return torch.func.functional_call(head, {"saliency.weight": weight}, (features,))

    assert torch.autograd.gradcheck(described, (0.1 * torch.randn(1, 6).double()).requires_grad_())
