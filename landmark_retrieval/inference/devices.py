"""Putting a model where the user asked."""

import torch
from landmark_kernels import NetVLAD
from torch import nn

from landmark_retrieval import distributed
from landmark_retrieval.config import Runtime
from landmark_retrieval.errors import UserError


def find_device(name: str) -> torch.device:
    """The device called `name`. Under torchrun, auto and cuda give each process its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{distributed.local_rank()}"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps", "mps:0"] if torch.backends.mps.is_available() else []
    if name not in present:
        raise UserError(f"--device {name} is not available here. Choose from: {', '.join(present)}.")
    return torch.device(name)


def place(model: nn.Module, runtime: Runtime) -> torch.device:
    """Move `model` to the runtime's device, and give its NetVLAD layer the runtime's backend."""
    device = find_device(runtime.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    model.to(device)
    for layer in model.modules():
        if isinstance(layer, NetVLAD):
            layer.backend = runtime.backend
            if runtime.backend == "triton":
                _try_kernels(layer, device)
    return device


def _try_kernels(layer: NetVLAD, device: torch.device) -> None:
    """Fail now, with the reason, where Triton cannot run."""
    try:
        with torch.no_grad():
            layer(torch.zeros(1, layer.centroids.shape[1], 3, 3, device=device))
    except ValueError as error:
        raise UserError(f"--backend triton: {error}") from error
