import json

import numpy as np
import onnxruntime
import pytest
import torch

from landmark_retrieval import Model, export, save
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.models.whitening import Whitening


@pytest.mark.parametrize("backbone", ["vgg11", "test_vit"])
def test_onnxruntime_agrees_with_pytorch_at_any_batch_and_size(tmp_path, backbone):
    torch.manual_seed(0)
    model = Model(ModelConfig(backbone=backbone, clusters=4), ImageConfig(sizes=(64, 96))).eval()
    model.whitening = Whitening(0.01 * torch.randn(model.dim), torch.randn(16, model.dim))
    for name, parameter in model.named_parameters():
        if name.endswith("pos_embed"):  # large enough for a wrong resampling to show
            parameter.data.normal_()
    save(model, tmp_path / "model")
    export(tmp_path / "model", format="onnx", out=tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    settings = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert settings == {"sizes": [64, 96], "resize": "square", "stride": 16, "smallest": 48}
    for shape in [(1, 3, 48, 48), (3, 3, 64, 112), (1, 3, 208, 80)]:
        pixels = torch.rand(shape)
        (descriptors,) = session.run(["descriptors"], {"pixels": pixels.numpy()})
        np.testing.assert_allclose(descriptors, model(pixels).detach(), atol=1e-4)
