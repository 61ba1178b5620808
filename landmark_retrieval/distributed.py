"""One code path for one process or many. `torchrun` sets the environment that these helpers read."""

import atexit
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from landmark_retrieval.errors import UserError

T = TypeVar("T")

# The others wait while the first process fits k-means or whitening, which can take long.
_PATIENCE = timedelta(hours=12)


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
    """Join the other processes, once: CUDA tensors then travel by NCCL and all else by gloo."""
    import torch
    import torch.distributed as dist

    if world_size() > 1 and not dist.is_initialized():
        # Imported later, as timm would, its default arguments keep the group's threads alive to abort the exit.
        import torch.distributed.nn

        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(dist.destroy_process_group)


def gather(value: T) -> list[T]:
    """Every process's `value`, in rank order, on every process."""
    if world_size() == 1:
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
    if world_size() > 1:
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
