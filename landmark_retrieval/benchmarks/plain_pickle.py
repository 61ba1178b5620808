"""Reading a pickle of labels without running anything that it names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


def load_plain(path: Path) -> Any:
    """Dictionaries, lists, text and numbers. NumPy's arrays come as flat lists. Any other class is an error."""
    with path.open("rb") as file:
        return _Unpickler(file, encoding="latin1").load()  # the encoding keeps the bytes of Python 2's arrays


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class _Array(list[Any]):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, dtype, _, data = state
        self[:] = data if isinstance(data, list) else _values(data, dtype)


def _values(data: bytes | str, dtype: _Dtype, *layout: Any) -> list[Any]:
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, str(dtype.code))
    return (values.astype(str) if values.dtype.kind == "S" else values).tolist()


# NumPy's own constructors trust a pickle with raw memory, so these stand in for them.
_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _values(data, dtype)[0],
    "numpy.core.numeric._frombuffer": _values,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # how old protocols write bytes
    "__builtin__.bytes": lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (found := _STAND_INS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))) is None:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return found
