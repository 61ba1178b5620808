"""Checkpoints of Nanne/pytorch-NetVlad, and of QVPR/Patch-NetVLAD, whose global descriptor is the same network."""

from collections.abc import Mapping
from typing import Any

import torch

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.models.checkpoints.assembly import (
    OWN_SIZE,
    Unsupported,
    Weights,
    assemble,
    fill,
    require_all_taken,
    take,
)
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.whitening import Whitening


def is_patch_netvlad(checkpoint: Mapping[str, Any], weights: Weights) -> bool:
    """Only that project adds a PCA, and only its training notes how long it has `not_improved`."""
    return "WPCA.0.weight" in weights or "not_improved" in checkpoint


def from_pytorch_netvlad(weights: Weights, is_patch: bool) -> Model:
    if "pool.centroids" not in weights:
        raise Unsupported("it was trained with max or avg pooling, and does not say which")
    centroids = weights.pop("pool.centroids")
    image = ImageConfig((640,), "landscape") if is_patch else OWN_SIZE
    model = assemble(take(weights, "encoder."), image, pools=(1,), clusters=len(centroids))
    vlad = {
        "netvlad.weight": weights.pop("pool.conv.weight").flatten(1),
        "netvlad.bias": weights.pop("pool.conv.bias", torch.zeros(len(centroids))),  # only vladv2 has one
        "netvlad.centroids": centroids,
    }
    fill(model.head, vlad, "NetVLAD layer")
    if "WPCA.0.weight" in weights:
        projection, bias = weights.pop("WPCA.0.weight").flatten(1), weights.pop("WPCA.0.bias")
        model.whitening = Whitening(torch.zeros(model.head.dim), projection.float().contiguous(), bias.float())
    require_all_taken(weights)
    return model
