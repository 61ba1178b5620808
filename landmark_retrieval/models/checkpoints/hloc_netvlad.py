"""NetVLAD's authors' MatConvNet networks, saved as structs (`*_struct.mat`) and run as hloc runs them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch
from torch import Tensor

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.models.checkpoints.assembly import Unsupported, assemble, fill
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.whitening import Whitening

SIGNATURE = b"MATLAB"
_CONVOLUTIONS = 0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28
_VLAD, _WHITENING = 30, 33
# Pixels run from 0 to 255, so activations come near the largest float16. Dividing the input and every bias by
# this divides every activation by it, exactly, and NetVLAD normalises them anyway.
_GAIN = 64


def from_hloc(path: Path) -> Model:
    net = _read_net(path)
    held = {index: each.weights for index, each in enumerate(net.layers) if np.size(getattr(each, "weights", ()))}
    if held.keys() - {_WHITENING} != {*_CONVOLUTIONS, _VLAD}:
        found = "AlexNet" if np.shape(held[0][0])[0] == 11 else f"a network of {len(net.layers)} layers"
        raise Unsupported(f"it is {found}, and not the VGG16 with NetVLAD that hloc runs")
    if len(held[_VLAD]) != 2:
        raise Unsupported("its NetVLAD layer has a bias (vladv2), which hloc would leave out")
    layers: dict[str, Tensor] = {}
    for index in _CONVOLUTIONS:
        kernel, bias = map(_tensor, held[index])
        layers |= {f"{index}.weight": kernel.permute(3, 2, 0, 1), f"{index}.bias": bias / _GAIN}
    assignment, offsets = (_tensor(each).T for each in held[_VLAD])
    head = {"pools": (1,), "clusters": len(offsets), "head_options": {"by_channel": True}}
    model = assemble(layers, ImageConfig((1024,), "shrink"), "area", **head)
    model.views = replace(model.views, rounded=False)
    vlad = {"netvlad.weight": assignment, "netvlad.bias": torch.zeros(len(offsets)), "netvlad.centroids": -offsets}
    fill(model.head, vlad, "NetVLAD layer")
    model.backbone.mean.copy_(_tensor(net.meta.normalization.averageImage).reshape(-1, 3)[0].view(3, 1, 1) / 255)
    model.backbone.std.fill_(_GAIN / 255)
    if _WHITENING in held:
        projection, bias = map(_tensor, held[_WHITENING])
        model.whitening = Whitening(torch.zeros(model.head.dim), projection.T.contiguous(), bias)
    return model


def _read_net(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            net = scipy.io.loadmat(file, struct_as_record=False, squeeze_me=True, variable_names=["net"]).get("net")
    except NotImplementedError as error:
        raise Unsupported("it is a MATLAB 7.3 file, which hloc does not read either. Save it with -v7") from error
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can make the reader raise anything
        raise Unsupported(f"it is damaged or cut short ({error})") from error
    if not hasattr(net, "layers"):
        raise Unsupported("it is a MATLAB file without the `net` of hloc's NetVLAD")
    if any(isinstance(layer, scipy.io.matlab.MatlabOpaque) for layer in net.layers[_VLAD : _VLAD + 1]):
        raise Unsupported("its layers are MATLAB objects. Use the *_struct.mat that hloc downloads")
    return net


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32))
