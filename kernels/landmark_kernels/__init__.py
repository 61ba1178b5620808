"""The multi-scale NetVLAD head as one differentiable operation: Triton on a GPU, PyTorch elsewhere."""

from landmark_kernels import reference
from landmark_kernels.dispatch import Backend
from landmark_kernels.layer import NetVLAD, netvlad

__all__ = ["Backend", "NetVLAD", "netvlad", "reference"]
