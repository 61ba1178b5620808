"""Finding the device that the user asked for, and getting modules and tensors onto it."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import torch
from landmark_kernels import NetVLAD
from torch import Tensor, nn

from landmark_retrieval import distributed
from landmark_retrieval.config import Runtime
from landmark_retrieval.errors import UserError

M = TypeVar("M", bound=nn.Module)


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


def place(model: nn.Module, runtime: Runtime) -> None:
    """Move a model that we made or loaded, and are going to fit, to the runtime's device and backend."""
    device = find_device(runtime.device)
    if device.type == "cuda" and distributed.world_size() > 1:
        torch.cuda.set_device(device)  # NCCL works on the current device
    set_backend(model.to(device), runtime)


def frozen_copy(module: M, device: torch.device) -> M:
    """A copy of `module` on `device`, in float32, for inference. Weights that are so already are shared."""

    def moved(tensor: Tensor) -> Tensor:
        there = tensor.detach().to(device, torch.float32 if tensor.is_floating_point() else None)
        return nn.Parameter(there, requires_grad=False) if isinstance(tensor, nn.Parameter) else there

    return copy.deepcopy(
        module, {id(each): moved(each) for each in chain(module.parameters(), module.buffers())}
    ).eval()


def set_backend(module: nn.Module, runtime: Runtime) -> None:
    """Give NetVLAD layers the runtime's backend; auto leaves each its own. Where Triton cannot run, fail now."""
    for layer in module.modules():
        if isinstance(layer, NetVLAD) and runtime.backend != "auto":
            layer.backend, side = runtime.backend, max(layer.pools)
            try:
                layer(layer.centroids.new_zeros(1, layer.centroids.shape[1], side, side))
            except ValueError as error:
                raise UserError(f"--backend {runtime.backend}: {error}.") from error


def upload(rows: Sequence[Tensor], device: torch.device) -> Tensor:
    """Stack `rows` on `device`. A GPU copies them while it works on what came before, and the host does not wait."""
    if device.type != "cuda" or not rows[0].is_cpu:
        return torch.stack(list(rows)).to(device)
    pinned = torch.empty(len(rows), *rows[0].shape, dtype=rows[0].dtype, pin_memory=True)
    torch.stack(list(rows), out=pinned)
    if device not in _copy_streams:
        _copy_streams[device] = torch.cuda.Stream(device)
    compute = torch.cuda.current_stream(device)
    # Alone, the stream's context would leave by way of GPU 0, and open a context there.
    with torch.cuda.device(device), torch.cuda.stream(_copy_streams[device]):
        batch = pinned.to(device, non_blocking=True)
    compute.wait_stream(_copy_streams[device])
    batch.record_stream(compute)
    return batch


# One for each GPU, since torch keeps a pool of memory for each stream.
_copy_streams: dict[torch.device, torch.cuda.Stream] = {}
