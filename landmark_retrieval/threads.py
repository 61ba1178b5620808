"""How many cores there are, and an ordered map over threads, in which Pillow and torch release the GIL."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """This process's share of the machine's usable cores."""
    return max(1, machine_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def machine_cores() -> int:
    """The cores that we may run on, and have the quota for. A container sees all of its host's."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:  # cgroups 2 and 1
        with suppress(OSError, ValueError):  # no quota is "max" in one, and -1 in the other
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in files).split())
            return min(usable, math.ceil(quota / period)) if quota > 0 else usable
    return usable


def threaded_map(
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int,
    ahead: int,
    initializer: Callable[[], object] | None = None,
) -> Iterator[R]:
    """`map(function, items)`, computed at most `ahead` items before they are asked for."""
    pool = ThreadPoolExecutor(workers, initializer=initializer)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
