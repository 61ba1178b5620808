"""Anyone's `nn.Module` from pixels to vectors, as a backbone whose vector stands for the class token."""

from torch import Tensor

from landmark_retrieval import parts
from landmark_retrieval.config import ModelConfig
from landmark_retrieval.models.backbones.backbone import Backbone, Features

FOREIGN = "module"
"""The `model.backbone` of such a model. The rest is in `model.backbone_options`."""


class ForeignBackbone(Backbone):
    has_token = True

    def features(self, output: Tensor, size: tuple[int, int]) -> Features:
        return Features(output[:, :, None, None], output)


def create_foreign(config: ModelConfig) -> Backbone:
    return parts.build(ForeignBackbone, "model.backbone_options", **config.backbone_options)
