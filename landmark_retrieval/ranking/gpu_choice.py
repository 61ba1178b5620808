"""Whether an exact search is worth a GPU. torch is imported only once that is likely."""

import ctypes
import sys
from typing import TYPE_CHECKING

from landmark_retrieval.threads import cores

if TYPE_CHECKING:
    from landmark_retrieval.ranking.gpu_search import Gpu

# Round estimates, not measurements: a core's float32 operations, and the values that reach a GPU, in a second.
_CORE_RATE, _UPLOAD_RATE = 5e10, 1e9
_IMPORT_SECONDS, _START_SECONDS = 4.0, 0.5


def choose_gpu(device: str, queries: int, values: int, at_once: int) -> "Gpu | None":
    """The GPU called `device`, if it would finish sooner than NumPy.

    Args:
        queries: How many there are in all.
        values: The database's rows times their length.
        at_once: How many queries share one pass over the database.
    """
    has_torch = "torch" in sys.modules
    on_cpu = 2 * queries * values / (_CORE_RATE * cores())
    on_gpu = _START_SECONDS + (0 if has_torch else _IMPORT_SECONDS) + -(-queries // at_once) * values / _UPLOAD_RATE
    if device == "cpu" or on_cpu <= on_gpu or (device == "auto" and not has_torch and not _has_nvidia_driver()):
        return None
    from landmark_retrieval.inference.devices import find_device
    from landmark_retrieval.ranking.gpu_search import Gpu

    found = find_device(device)
    return None if found.type == "cpu" else Gpu(found)


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
