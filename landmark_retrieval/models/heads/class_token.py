"""A transformer's class token as the descriptor."""

from torch import Tensor

from landmark_retrieval.models.backbones.backbone import Features
from landmark_retrieval.models.heads.head import Head


class TokenHead(Head):
    needs_token = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dim = channels

    def forward(self, features: Features) -> Tensor:
        assert features.token is not None
        return features.token
