import json
import os

import cv2
import numpy as np
import pytest
import scipy.io
import torch
import torch.nn.functional as F
from PIL import Image

from landmark_retrieval import Describer, Runtime, UserError, convert, load
from landmark_retrieval.cli import main
from landmark_retrieval.config import ImageConfig
from landmark_retrieval.models.backbones.backbone import Backbone
from landmark_retrieval.models.checkpoints import conversion
from landmark_retrieval.models.fingerprint import read_fingerprint
from tests.models.checkpoints import authors
from tests.models.checkpoints.authors import gem, layers, named, normalised, random, unit, vlad


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """One that is shrunk to 96 px and lies on its side by EXIF, and a small one of uneven sides."""
    folder, exif = tmp_path_factory.mktemp("photos"), Image.Exif()
    exif[0x0112] = 6
    return [authors.photo(folder / "a.jpg", (410, 301), exif=exif), authors.photo(folder / "b.jpg", (53, 75), 1)]


@pytest.fixture
def converted(tmp_path, monkeypatch):
    """Saves as torch did before 1.6. Calibration, which float32 does not need, takes most of the time."""
    monkeypatch.setattr(conversion, "_calibrate", lambda model: None)

    def run(checkpoint, size=None, **options):
        if checkpoint is not None:
            torch.save(checkpoint, tmp_path / "file", _use_new_zipfile_serialization=False)
        model = conversion.convert_checkpoint(tmp_path / "file", **options)
        model.image = ImageConfig((size,), model.image.resize) if size else model.image
        return model

    return run


def assert_describes(model, photos, formula):
    expected = torch.stack([formula(Image.open(path)) for path in photos]).numpy()
    errors = np.linalg.norm(model.describe(photos, "float32") - expected, axis=1)
    assert errors.max() < 0.002 * np.linalg.norm(expected[0] - expected[1])


def write_mat(path, vlad_weights, whitening):
    cells = [{"weights": []} for _ in range(35 if whitening else 33)]
    held = {30: vlad_weights} | ({33: whitening} if whitening else {})
    for index, layer in enumerate(layers("vgg16")):
        if isinstance(layer, torch.nn.Conv2d):
            held[index] = layer.weight.permute(2, 3, 1, 0), layer.bias
    for index, tensors in held.items():
        cells[index]["weights"] = np.empty(len(tensors), object)
        for place, each in enumerate(tensors):
            cells[index]["weights"][place] = each.numpy()
    meta = {"normalization": {"averageImage": np.tile(np.float32([123, 117, 104]), (4, 4, 1))}}
    scipy.io.savemat(path, {"net": {"layers": np.array(cells, object), "meta": meta}}, appendmat=False)


@pytest.mark.parametrize("whitened", [True, False])
def test_hloc_netvlad(converted, photos, tmp_path, whitened):
    weight, centroids, projection, bias = random(4, 512) * 4, random(4, 512, seed=1) / 40, random(16, 2048), random(16)
    write_mat(tmp_path / "file", (weight.T, -centroids.T), whitened and (projection.T[None, None], bias))

    def formula(image):
        pixels = np.asarray(image, np.float32)
        if image.width > 96:
            pixels = cv2.resize(pixels, (96, 70), interpolation=cv2.INTER_AREA)
        features = layers("vgg16")(normalised(pixels * 255, [123, 117, 104], 1))
        by_channel = vlad(features, weight, 0, centroids).T.flatten()
        return unit(projection @ by_channel + bias) if whitened else by_channel

    model = converted(None)
    assert model.image == ImageConfig((1024,), "shrink")
    model.image = ImageConfig((96,), "shrink")
    assert_describes(model, photos, formula)
    # Activations are of torchvision's size, far from the limit of float16.
    assert model.backbone(torch.rand(1, 3, 32, 32)).abs().max() < 100


@pytest.mark.parametrize(("bias", "pca", "prefix"), [(True, False, "module."), (False, True, "")])
def test_pytorch_netvlad_and_patch_netvlad(converted, photos, bias, pca, prefix):
    weight, offsets, centroids = random(4, 512) * 4, random(4), random(4, 512, seed=1) / 40
    pool = {"conv.weight": weight[..., None, None], "centroids": centroids} | ({"conv.bias": offsets} if bias else {})
    state = named(f"encoder.{prefix}", "vgg11") | {f"pool.{prefix}{name}": each for name, each in pool.items()}
    state |= {"WPCA.0.weight": random(16, 2048, 1, 1), "WPCA.0.bias": random(16)} if pca else {}

    def formula(image):
        image = image.resize((96, 72), Image.Resampling.BILINEAR) if pca else image
        pooled = vlad(layers("vgg11")(normalised(image)), weight, offsets * bias, centroids).flatten()
        return unit(state["WPCA.0.weight"].flatten(1) @ pooled + state["WPCA.0.bias"]) if pca else pooled

    model = converted({"state_dict": state, "recalls": {1: np.float64(0.5)}})
    assert model.image == (ImageConfig((640,), "landscape") if pca else ImageConfig((4096,), "shrink"))
    model.image = ImageConfig((96,), "landscape") if pca else model.image
    assert_describes(model, photos, formula)


def thumbnail(image):
    image = image.convert("RGB")
    image.thumbnail((96, 96), Image.Resampling.LANCZOS)
    return image


@pytest.mark.parametrize(("backbone", "pooling"), [("resnet18", "gem"), ("resnet18", "mac"), ("vgg11", "spoc")])
def test_cirtorch_with_a_whitening_layer(converted, photos, backbone, pooling):
    checkpoint = authors.cirtorch(backbone, pooling, whitening=True, mean=[0.4, 0.5, 0.6], std=[0.3, 0.2, 0.25])
    state = checkpoint["state_dict"]

    def formula(image):
        features = layers(backbone)(normalised(thumbnail(image), [0.4, 0.5, 0.6], [0.3, 0.2, 0.25])).relu()
        pooled = {"gem": gem(features, 2.7), "mac": features[0].amax((1, 2)), "spoc": features[0].mean((1, 2))}
        return unit(state["whiten.weight"] @ unit(pooled[pooling]) + state["whiten.bias"])

    model = converted(checkpoint, size=96)
    assert_describes(model, photos, formula)
    assert model.whitening is None  # so fine-tuning keeps the layer


@pytest.mark.parametrize("multiscale", [False, True])
def test_cirtorch_with_learned_whitening_and_scales(converted, photos, multiscale):
    learned = {
        kind: {"m": random(512, 1, seed=seed).numpy() / 50, "P": random(512, 512, seed=seed).double().numpy().T}
        for seed, kind in enumerate(["ss", "ms"])
    }
    checkpoint = authors.cirtorch(Lw={"retrieval-SfM-30k": {}, "retrieval-SfM-120k": learned})
    scales, own = ([1, 0.5**0.5, 0.5], learned["ms"]) if multiscale else ([1], learned["ss"])

    def formula(image):
        views = [F.interpolate(normalised(thumbnail(image)), scale_factor=s, mode="bilinear") for s in scales]
        joined = unit(sum(unit(gem(layers("resnet18")(view), 2.7)) ** 2.7 for view in views) ** (1 / 2.7))
        return unit(torch.from_numpy(own["P"] @ (joined.numpy() - own["m"][:, 0])))

    photos = [photos[0], authors.photo(photos[0].with_name("c.jpg"), (75, 90), 2)]
    assert_describes(converted(checkpoint, 96, multiscale=multiscale), photos, formula)


def test_the_command_makes_an_ordinary_model_of_cosplace(photos, tmp_path, capsys):
    state, out = authors.cosplace(), tmp_path / "model"
    torch.save({"model_state_dict": state}, tmp_path / "last.pth")
    assert main(["convert", str(tmp_path / "last.pth"), "--out", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "model": str(out),
        "format": "CosPlace",
        "backbone": "resnet18",
        "dim": 24,
    }

    def formula(image):
        pooled = gem(F.normalize(layers("resnet18")(normalised(image)), dim=1), 2.6)
        return unit(state["aggregation.3.weight"] @ pooled + state["aggregation.3.bias"])

    model = load(out)
    assert_describes(model, photos, formula)
    assert model.fingerprint() == read_fingerprint(out)
    assert model.image.training_size == 512
    assert convert(tmp_path / "last.pth", out=out).dim == 24
    with pytest.raises(UserError, match="already holds another model"):
        convert(tmp_path / "last.pth", out=out, size=512)
    assert read_fingerprint(out) == model.fingerprint()


class RunsCode:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_reading_runs_none_of_the_files_code(tmp_path, zipped):
    torch.save({"meta": RunsCode(tmp_path / "ran")}, tmp_path / "file", _use_new_zipfile_serialization=zipped)
    allowed = torch.serialization.get_safe_globals()
    with pytest.raises(UserError, match=r"would run \w+\.mkdir"):
        convert(tmp_path / "file", out=tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def small(**changes):
    return {"aggregation.1.p": torch.ones(1), "aggregation.3.weight": torch.ones(2, 2)} | changes


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: authors.cirtorch(pooling="rmac"), "pooling is rmac"),
        (lambda: authors.cirtorch(regional=True), "regional pooling"),
        (lambda: authors.cirtorch(local_whitening=True), "local whitening"),
        (lambda: authors.cirtorch()["state_dict"], "without their `meta`"),
        (lambda: authors.cirtorch(Lw={"x": {"ss": {"m": np.zeros(9), "P": np.eye(9)}}}), "whitening does not fit"),
        (lambda: authors.cirtorch(Lw={"x": {"ms": {}}}), "Pass --multiscale"),
        (lambda: {"encoder.0.weight": torch.ones(1)}, "max or avg pooling"),
        (lambda: {"encoder.0.weight": torch.ones(1, 3, 11, 11), "pool.centroids": torch.ones(2, 2)}, "AlexNet"),
        (lambda: small(**{"backbone.0.1.0.block.0.0.weight": torch.ones(1)}), "EfficientNet"),
        (lambda: authors.cosplace() | {"attention.weight": torch.ones(1)}, r"lacks \(attention.weight\)"),
        (lambda: authors.cosplace() | {"backbone.0.weight": torch.ones(64, 3, 3, 3)}, "resnet18 is a variant"),
        (lambda: authors.cosplace() | {"aggregation.1.p": torch.tensor([np.nan])}, "NaN"),
        (lambda: {"aggregator.score.weight": torch.ones(1)}, "it holds aggregator"),
        (lambda: [1, 2], "no weights"),
    ],
)
def test_variants_are_refused_by_name(converted, make, words):
    with pytest.raises(UserError, match=words):
        converted(make())


@pytest.mark.parametrize("content", [b"", b"<html>Moved</html>", b"PK\3\4cut short", b"MATLAB 5.0 MAT-file" + bytes(9)])
def test_other_files_are_refused(converted, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        converted(None)


def test_large_photos_go_through_the_backbone_in_parts(converted, monkeypatch):
    model, seen = converted(authors.cosplace()), []
    monkeypatch.setattr(type(model.backbone), "batch_size", 2)
    monkeypatch.setattr(Backbone, "forward", lambda _, x: seen.append(len(x)) or x.new_ones(len(x), 512, 1, 1).float())
    network = Describer(model, Runtime("cpu", "float32")).network
    assert network([torch.zeros(5, 3, 512, 512, dtype=torch.uint8)]).shape == (5, 24)
    assert seen[-3:] == [2, 2, 1]
