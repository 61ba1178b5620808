import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from landmark_retrieval import Head, Model, UserError, export, save
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.models.onnx_export import write_onnx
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
    views = {"filter": "bilinear", "reduced_decoding": True, "as_stored": False, "scales": [1], "rounded": True}
    assert settings == {"sizes": [64, 96], "resize": "square", "stride": 16, "smallest": 48, **views}
    for shape in [(1, 3, 48, 48), (3, 3, 64, 112), (1, 3, 208, 80)]:
        pixels = torch.rand(shape)
        (descriptors,) = session.run(["descriptors"], {"pixels": pixels.numpy()})
        np.testing.assert_allclose(descriptors, model(pixels).detach(), atol=1e-4)


def test_large_weights_go_into_a_named_file_that_is_replaced_with_the_graph_or_not_at_all(tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 1000)
    torch.manual_seed(0)
    model = Model(ModelConfig(backbone="test_resnet", head="gem"), ImageConfig(sizes=(64,))).eval()
    save(model, tmp_path / "model")
    out, real_export, traced = tmp_path / "out/model.onnx", torch.onnx.export, []

    def trace_once(*arguments, **options):
        traced[:] = traced or [real_export(*arguments, **options)]
        return traced[0]

    monkeypatch.setattr(torch.onnx, "export", trace_once)
    for _ in range(2):
        files = export(tmp_path / "model", format="onnx", out=out).files
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in 1000, max(file.stat().st_size for file in files) - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(UserError, match="Cannot write"):
                export(tmp_path / "model", format="onnx", out=out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert files == sorted(out.parent.iterdir()) == [out, out.with_name("model.onnx.data")]
    moved = out.parent.rename(tmp_path / "moved") / out.name
    onnx.checker.check_model(moved)
    pixels = torch.rand(1, 3, 64, 96)
    (descriptors,) = onnxruntime.InferenceSession(moved).run(["descriptors"], {"pixels": pixels.numpy()})
    np.testing.assert_allclose(descriptors, model(pixels).detach(), atol=1e-4)


class Stripes(Head):
    def __init__(self, channels, evenly):
        super().__init__()
        self.dim, self.window, self.evenly = 2 * channels, 2, evenly

    def forward(self, features):
        bands = features.map.tensor_split(2, dim=2) if self.evenly else (features.map[:, :, :1], features.map[:, :, 1:])
        return torch.cat([band.amax(dim=(2, 3)) for band in bands], dim=1)


def test_a_users_head_is_exported_only_if_its_graph_holds_at_other_sizes(tmp_path):
    def model(evenly):
        torch.manual_seed(0)
        config = ModelConfig("test_resnet", "__main__:Stripes", head_options={"evenly": evenly})
        return Model(config, ImageConfig((96,)))

    write_onnx(model(evenly=False), tmp_path / "right.onnx")
    with pytest.raises(UserError, match="other descriptors"):
        write_onnx(model(evenly=True), tmp_path / "wrong.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["right.onnx"]
