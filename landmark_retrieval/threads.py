"""An ordered, bounded map over threads. Pillow, OpenCV and torch release the GIL while they work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """This process's share of the machine's usable cores."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, usable // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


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
