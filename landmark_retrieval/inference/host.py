"""Running inside someone else's program: its modes do not reach our work, and its flags are left as they were."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from landmark_retrieval import distributed
from landmark_retrieval.threads import machine_cores

_threads_lock = threading.Lock()


@contextmanager
def own_modes() -> Iterator[None]:
    """Gradients on, autocast off, and new tensors in float32 on the CPU, whatever the caller has set."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(_float32_by_default())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def shared(override: Callable[[], AbstractContextManager[None]]) -> Callable[[], AbstractContextManager[None]]:
    """An override of process-wide flags that threads can overlap in: the first in sets, the last out restores."""
    lock, held, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def enter() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                held.enter_context(override())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    held.close()

    return enter


@shared
@contextmanager
def _float32_by_default() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def set_own_threads(count: int) -> None:
    """Give the calling thread `count` of torch's threads, and leave the default for new threads as it was."""
    with _threads_lock:
        if torch.get_num_threads() != count:
            default = _in_new_thread(torch.get_num_threads)
            torch.set_num_threads(count)
            # That call also set the default. The same call from another thread resets it and spares this one.
            _in_new_thread(lambda: torch.set_num_threads(default))


def _in_new_thread(function: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@contextmanager
def idle_cores() -> Iterator[None]:
    """Under torchrun, which gives each process one thread, use the whole machine while the others wait."""
    before = torch.get_num_threads()
    set_own_threads(machine_cores() if distributed.world_size() > 1 else before)
    try:
        yield
    finally:
        set_own_threads(before)
