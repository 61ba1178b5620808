"""Reading what `torch.save` wrote, NumPy's arrays included, without running anything that it names."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval.models.checkpoints.assembly import Unsupported


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class PickledArray:
    """Stands in for NumPy's array, whose own constructors trust a pickle with raw memory."""

    def __init__(self, *_: Any) -> None:
        self._state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._state = state

    def tensor(self) -> Tensor:
        shape, dtype, is_fortran, data = self._state[-4:]
        values = np.real_if_close(np.frombuffer(data, str(dtype.code)))  # `eig` may have made them complex
        if values.dtype.kind not in "fiu":
            raise Unsupported(f"it holds an array of {values.dtype} where real numbers belong")
        return torch.from_numpy(values.reshape(shape, order="F" if is_fortran else "C").astype(np.float32, order="C"))


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, str(dtype.code)).item()


_STAND_INS: list[Any] = [
    (_Dtype, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    *((PickledArray, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


def read_torch_file(path: Path) -> Any:
    """Tensors on the CPU, `PickledArray`s and plain values, in dictionaries and lists."""
    try:
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals(_STAND_INS),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # a damaged file can make the unpickler raise anything
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise Unsupported(
                f"reading it would run {named[1]}. If you trust it, load it with its authors' code, and save it "
                "again with only its state_dict and any meta"
            ) from error
        if "TorchScript" in str(error):
            raise Unsupported("it is a TorchScript program, and not a checkpoint of weights") from error
        raise Unsupported("it is damaged, cut short, or neither a PyTorch checkpoint nor a MATLAB file") from error
