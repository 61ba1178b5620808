"""Other projects' own networks and pipelines, run from checkouts of their repositories in one folder.

Each case builds a network, saves it as its authors do, and returns their function from JPEG files to descriptors.
"""

import configparser
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import scipy.io
import torch
import torchvision
from PIL import Image
from torch import nn

from eval.accuracy.stand_in_weights import MEAN, STD, StandIns

Pipeline = Callable[[list[Path]], np.ndarray]
CIRTORCH_SCALES = [1, 1 / 2 ** (1 / 2), 1 / 2]


@contextmanager
def imported(repository: Path, weights: StandIns | None = None) -> Iterator[None]:
    """Their code is importable, runs without a GPU and on today's Pillow, and downloads nothing."""
    if not repository.is_dir():
        raise SystemExit(f"Clone {repository.name} into {repository.parent}: see docs/published-models.md.")
    with ExitStack() as stack:
        stack.enter_context(patch.object(sys, "path", [str(repository), *sys.path]))
        stack.enter_context(patch.object(Image, "ANTIALIAS", Image.Resampling.LANCZOS, create=True))
        stack.enter_context(patch("torch.hub.load", lambda *_, **__: nn.Module()))
        stack.enter_context(patch("torch.hub.download_url_to_file", None))
        stack.enter_context(torch.no_grad())
        if not torch.cuda.is_available():
            for kind in torch.Tensor, nn.Module:
                stack.enter_context(patch.object(kind, "cuda", lambda self: self))
        for name in ("vgg16", "resnet18", "resnet50") if weights else ():
            stack.enter_context(patch.object(torchvision.models, name, lambda name=name, **_: weights.network(name)))
        yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "datasets"]:
        del sys.modules[name]  # CosPlace and EigenPlaces each have one


def hloc(weights: StandIns, file: Path) -> Pipeline:
    """The layout of `net_class2struct.m`, for pixels from 0 to 255 less their mean."""
    mean, gain, layers = np.float32(MEAN) * 255, 57, [[] for _ in range(35)]
    for index, layer in enumerate(weights.network("vgg16").features[:-2]):
        if isinstance(layer, nn.Conv2d):
            kernel = layer.weight * (gain / 255 / torch.tensor(STD)[:, None, None] if index == 0 else 1)
            layers[index] = [kernel.permute(2, 3, 1, 0), layer.bias * gain]
    assignment, _, centroids = weights.netvlad(with_bias=False)
    projection, bias = weights.netvlad_whitening(with_bias=False)
    by_channel = projection.unflatten(1, centroids.shape).mT.flatten(1)
    layers[30], layers[33] = [assignment.T, -centroids.T], [by_channel.T[None, None], bias]
    structs = np.array([{"weights": np.empty(len(tensors), object)} for tensors in layers])
    for struct, tensors in zip(structs, layers, strict=True):
        for place, tensor in enumerate(tensors):
            struct["weights"][place] = tensor.numpy()
    meta = {"normalization": {"averageImage": np.tile(mean, (224, 224, 1))}}
    scipy.io.savemat(file, {"net": {"layers": structs, "meta": meta}}, appendmat=False)
    return lambda photos: run_hloc(file, photos)


def run_hloc(file: Path, photos: list[Path]) -> np.ndarray:
    from hloc import extract_features

    cached = file.parent / "hub" / "netvlad" / "VGG16-NetVLAD-Pitts30K.mat"
    cached.parent.mkdir(parents=True, exist_ok=True)
    cached.unlink(missing_ok=True)
    cached.symlink_to(file.resolve())
    torch.hub.set_dir(file.parent / "hub")
    names, conf = [photo.name for photo in photos], extract_features.confs["netvlad"]
    path = extract_features.main(conf, photos[0].parent, file.parent, False, names, overwrite=True)
    with h5py.File(path) as features:
        return np.stack([features[name]["global_descriptor"][()] for name in names])


def pytorch_netvlad(weights: StandIns, file: Path) -> Pipeline:
    """vladv2 under DataParallel. Its `main.py` builds the model inline, and its data sets need their files."""
    model = nn.Module()
    model.encoder = nn.DataParallel(weights.network("vgg16").features[:-2])
    model.pool = nn.DataParallel(importlib.import_module("netvlad").NetVLAD(64, 512, vladv2=True))
    _set_netvlad(model.pool.module, *weights.netvlad(with_bias=True))
    torch.save({"epoch": 1, "state_dict": model.state_dict(), "recalls": {1: np.float64(0.8)}, "parallel": True}, file)
    network = nn.Sequential(model.encoder.module, model.pool.module)
    return lambda photos: _each(network, (_transform(MEAN, STD)(Image.open(photo)) for photo in photos))


def patch_netvlad(weights: StandIns, file: Path) -> Pipeline:
    from patchnetvlad.models.models_generic import get_backend, get_model, get_pca_encoding
    from patchnetvlad.tools import PATCHNETVLAD_ROOT_DIR
    from patchnetvlad.tools.datasets import PlaceDataset

    projection, bias = weights.netvlad_whitening(with_bias=False)
    config = configparser.ConfigParser()
    config.read(Path(PATCHNETVLAD_ROOT_DIR, "configs/speed.ini"))
    config["global_params"].update(num_clusters="64", num_pcs=str(len(bias)))
    model = get_model(*get_backend()[::-1], config["global_params"], append_pca_layer=True).eval()
    _set_netvlad(model.pool, *weights.netvlad(with_bias=False))
    model.WPCA[0].load_state_dict({"weight": projection[..., None, None], "bias": bias})
    torch.save({"num_pcs": len(bias), "state_dict": model.state_dict()}, file)

    def run(photos: list[Path]) -> np.ndarray:
        (listing := file.with_suffix(".txt")).write_text("\n".join(map(str, photos)))
        dataset = PlaceDataset(None, str(listing), "", None, config["feature_extract"])
        pixels = (dataset[index][0] for index in range(len(photos)))
        return _each(lambda batch: get_pca_encoding(model, model.pool(model.encoder(batch))[1]), pixels)

    return run


def cirtorch(
    weights: StandIns, file: Path, backbone: str, pooling: str, layer: bool, multiscale: bool = False
) -> Pipeline:
    """Whitening is a `layer`, or else learned afterwards. The file has the format of torch before 1.6."""
    from cirtorch.networks.imageretrievalnet import init_network

    net = init_network({"architecture": backbone, "pooling": pooling, "whitening": layer, "pretrained": False}).eval()
    if pooling == "gem":
        net.pool.p.fill_(2.9)
    mean, projection = weights.whitening(backbone, lambda cells: net.norm(net.pool(cells.relu())).flatten(1))
    if layer:
        net.whiten.load_state_dict({"weight": projection, "bias": -projection @ mean})
    else:
        learned = {"m": mean[:, None].numpy(), "P": projection.double().numpy()}
        net.meta["Lw"] = {"retrieval-SfM-120k": {"ms" if multiscale else "ss": learned}}
    torch.save({"meta": net.meta, "state_dict": net.state_dict()}, file, _use_new_zipfile_serialization=False)
    return lambda photos: run_cirtorch(file, photos, multiscale)


def run_cirtorch(file: Path, photos: list[Path], multiscale: bool = False) -> np.ndarray:
    """The steps of its `examples/test.py`."""
    from cirtorch.networks.imageretrievalnet import extract_vectors, init_network
    from cirtorch.utils.whiten import whitenapply

    state = torch.load(file, weights_only=False)  # written just above
    meta = state["meta"]
    net = init_network(meta | {"pretrained": False})
    net.load_state_dict(state["state_dict"])
    power = net.pool.p.item() if multiscale and meta["pooling"] == "gem" and not meta["whitening"] else 1
    scales, transform = CIRTORCH_SCALES if multiscale else [1], _transform(meta["mean"], meta["std"])
    vectors = extract_vectors(net, list(map(str, photos)), 1024, transform, ms=scales, msp=power).numpy()
    if "Lw" in meta:
        learned = meta["Lw"]["retrieval-SfM-120k"]["ms" if multiscale else "ss"]
        vectors = whitenapply(vectors, learned["m"], learned["P"])
    return vectors.T


def places(weights: StandIns, file: Path, network: str, backbone: str, dim: int) -> Pipeline:
    """CosPlace or EigenPlaces, by the import path of its `network`."""
    from datasets.test_dataset import TestDataset

    module, _, name = network.partition(":")
    model = getattr(importlib.import_module(module), name)(backbone, dim).eval()
    model.aggregation[1].p.fill_(3.2)
    mean, projection = weights.whitening(backbone.lower(), model.aggregation[:3])
    model.aggregation[3].load_state_dict({"weight": projection[:dim], "bias": -projection[:dim] @ mean})
    torch.save(model.state_dict(), file)

    def run(photos: list[Path]) -> np.ndarray:
        for part in "database", "queries":
            (folder := file.with_suffix(".set") / part).mkdir(parents=True, exist_ok=True)
            for index, photo in enumerate(photos):
                (folder / f"@{index}@0@.jpg").write_bytes(photo.read_bytes())
        dataset = TestDataset(str(folder.parent))
        return _each(model, (dataset[index][0] for index in range(len(photos))))

    return run


def _set_netvlad(layer: nn.Module, assignment: torch.Tensor, bias: torch.Tensor, centroids: torch.Tensor) -> None:
    state = {"conv.weight": assignment[..., None, None], "conv.bias": bias, "centroids": centroids}
    layer.load_state_dict({name: state[name] for name in layer.state_dict()})


def _transform(mean: list[float], std: list[float]) -> Callable:
    transforms = torchvision.transforms
    return transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])


def _each(network: Callable, pixels: Iterator[torch.Tensor]) -> np.ndarray:
    return torch.cat([network(each[None]) for each in pixels]).numpy()
