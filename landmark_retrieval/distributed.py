"""One code path for one process or many. `torchrun` sets the environment that these helpers read."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from landmark_retrieval.errors import UserError

T = TypeVar("T")

# The others wait while the first process fits k-means or whitening, which can take long.
_PATIENCE = timedelta(hours=12)
_GRACE_SECONDS = 5

# A gloo group of all processes, on which each tells the next how a command ended. None if the host made the job.
_ring: Any = None


def launched() -> bool:
    """Whether this process is part of a job. Under torchrun, one process alone takes the same path as many."""
    return world_size() > 1 or "TORCHELASTIC_RUN_ID" in os.environ


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first() -> bool:
    return rank() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's contiguous part of `items`; the parts in rank order are the whole."""
    return items[len(items) * rank() // world_size() : len(items) * (rank() + 1) // world_size()]


def join() -> None:
    """Join the other processes, once: CUDA tensors then travel by NCCL and all else by gloo.

    A process group that the host program has made is used as it is, and is the host's to destroy.
    """
    global _ring
    import torch
    import torch.distributed as dist

    if launched() and not dist.is_initialized():
        # Imported later, as timm would, its default arguments keep the group's threads alive to abort the exit.
        import torch.distributed.nn

        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
        _ring = dist.new_group(backend="gloo", timeout=timedelta(days=3650))
        _leave_at_exit()


def _leave_at_exit() -> None:
    """Destroy the process group at exit, or gloo's threads may abort it, but never wait long for that.

    NCCL's shutdown waits for every queued collective, and after an error some never end. An exit handler
    cannot see the exit status, so the one rule serves every exit.
    """
    import torch.distributed as dist

    def destroy() -> None:
        global _ring
        exiting.wait()
        _ring = None
        if dist.is_initialized():
            dist.destroy_process_group()

    def leave() -> None:
        exiting.set()
        destroyer.join(_GRACE_SECONDS)
        if destroyer.is_alive():
            signal.alarm(2 * _GRACE_SECONDS)  # ends the process if CUDA's own teardown is stuck too

    exiting, destroyer = threading.Event(), threading.Thread(target=destroy, daemon=True)
    destroyer.start()  # no thread can be started during the exit
    atexit.register(leave)


@contextmanager
def failing_together() -> Iterator[None]:
    """Around a command: if another process fails or dies in it, this one ends too, whatever it is waiting for.

    torchrun alone is not enough. A process that waits for a GPU runs no handler of SIGTERM, and one on
    another node is sent none.
    """
    if world_size() > 1:
        join()
    if _ring is None or world_size() == 1:
        yield
        return
    import torch
    import torch.distributed as dist

    def tell_next(failed: bool) -> None:
        if untold.acquire(blocking=False):
            with suppress(RuntimeError):  # it may be gone
                dist.send(torch.tensor([failed]), (rank() + 1) % world_size(), _ring)

    def watch_previous() -> None:
        failed = torch.tensor([True])
        with suppress(RuntimeError):  # it is gone
            dist.recv(failed, (rank() - 1) % world_size(), _ring)
        if failed:
            tell_next(True)
            if not ended.wait(_GRACE_SECONDS):  # time to meet the same error, and to report it
                print(f"Error: stopping process {rank()}, since another has failed.", file=sys.stderr, flush=True)
                os._exit(1)

    untold, ended, watcher = threading.Lock(), threading.Event(), threading.Thread(target=watch_previous, daemon=True)
    watcher.start()
    succeeded = False
    try:
        yield
        succeeded = True
    finally:
        ended.set()
        tell_next(not succeeded)
        watcher.join(None if succeeded else 1)  # left in gloo, it could abort the exit


def gather(value: T) -> list[T]:
    """Every process's `value`, in rank order, on every process."""
    if not launched():
        return [value]
    import torch.distributed as dist

    join()
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def on_first(work: Callable[[], T]) -> T:
    """Run `work` in the first process, and give every process its result or its refusal."""
    outcome: Any = None
    if is_first():
        try:
            outcome = work()
        except (UserError, OSError) as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def barrier() -> None:
    """Wait for every process."""
    gather(None)


def broadcast(tensors: Iterable[Any]) -> None:
    """Overwrite `tensors` with the first process's."""
    if launched():
        import torch.distributed as dist

        join()
        for tensor in tensors:
            dense = tensor.contiguous()
            dist.broadcast(dense, src=0)
            tensor.copy_(dense)


def concatenate_on_first(rows: Any) -> Any:
    """On the first process, every process's rows of a CPU tensor in rank order; elsewhere, its own."""
    if world_size() == 1:
        return rows
    import torch.distributed as dist

    counts = gather(len(rows))
    if not is_first():
        dist.send(rows.contiguous(), dst=0)
        return rows
    whole = rows.new_empty(sum(counts), *rows.shape[1:])
    whole[: len(rows)] = rows
    for source, part in enumerate(whole.split(counts)[1:], 1):
        dist.recv(part, src=source)
    return whole
