"""Whether a call goes to Triton or to PyTorch."""

import importlib.util
import os
import warnings
from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from landmark_kernels import selftest

Backend = Literal["auto", "triton", "torch"]
BACKENDS = get_args(Backend)
HAS_TRITON = importlib.util.find_spec("triton") is not None
LARGEST_POOL = 3

_warned: set[torch.device] = set()


def fuses_netvlad(features: Tensor, clusters: int, pools: Sequence[int], backward: bool, backend: str) -> bool:
    """Whether the kernels take this call. Where "triton" was asked for and they cannot, a ValueError says why."""
    if not _is_wanted(features.device, backend):
        return False
    if features.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return _without(f"takes float32, float16 or bfloat16 features, not {features.dtype}", backend)
    if max(pools) > LARGEST_POOL:
        return _without(f"takes pools of at most {LARGEST_POOL}×{LARGEST_POOL}, not {pools}", backend)
    if torch.compiler.is_compiling():  # nothing can be run here, and torch.compile needs a working Triton itself
        return True
    shape = features.shape[1], clusters, tuple(pools)
    return _works(selftest.netvlad_failure(features.device, features.dtype, *shape, backward), features.device, backend)


def fuses_activations(device: torch.device, dtype: torch.dtype, backend: str) -> bool:
    """The same for `activation.bias_relu_pool`."""
    return _is_wanted(device, backend) and _works(selftest.activation_failure(device, dtype), device, backend)


def is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None


def _is_wanted(device: torch.device, backend: str) -> bool:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if backend == "torch" or (backend == "auto" and not is_nvidia(device)):
        return False
    if not HAS_TRITON:
        return _without("needs the triton package, which is not installed", backend)
    if not is_nvidia(device) and not (device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"):
        return _without("needs an NVIDIA GPU, or TRITON_INTERPRET=1 in the environment to run slowly on a CPU", backend)
    return True


def _works(failure: str, device: torch.device, backend: str) -> bool:
    if failure and backend == "auto" and device not in _warned:
        _warned.add(device)
        warnings.warn(f"Using PyTorch on {device}, which is slower: the triton backend {failure}.", stacklevel=2)
    return not failure or _without(failure, backend)


def _without(obstacle: str, backend: str) -> bool:
    if backend == "triton":
        raise ValueError(f"the triton backend {obstacle}; use the torch backend")
    return False
