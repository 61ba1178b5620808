"""A describer whose callers share the machine: its cores on a CPU, and its batches on a GPU."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from torch import Tensor

from landmark_retrieval.config import ImageConfig
from landmark_retrieval.data.photos.reading import BadPhoto, PhotoLike
from landmark_retrieval.inference.batching import Job, Pixels, finish, forward_batch, forward_one, usable_threads
from landmark_retrieval.inference.describer import Describer, Output, Step
from landmark_retrieval.inference.host import set_own_threads
from landmark_retrieval.live.gatherer import Gatherer
from landmark_retrieval.threads import cores, threaded_map

Result = Output | BadPhoto


class SharedDescriber(Describer):
    """It gives what `describer` gives, with the same prepared network. Its threads stay until `close`."""

    def __init__(self, describer: Describer) -> None:
        vars(self).update(vars(describer))
        self._batches: Gatherer[Pixels, tuple[Tensor, ...]] = Gatherer(self._run_batch, self.batch_size)
        self._lock, self._demand = threading.Lock(), 0
        # Changing a thread's count of torch threads makes it set up its kernels again, so each split has its own.
        threads = usable_threads()
        self._pools = {
            workers: ThreadPoolExecutor(workers, initializer=partial(set_own_threads, threads // workers))
            for workers in sorted({threads // (threads // count) for count in range(1, threads + 1)})
        }

    def map(
        self, step: Step, photos: Sequence[PhotoLike], title: str, image: ImageConfig | None = None
    ) -> Iterator[Result]:
        jobs = (self._job(photo, image) for photo in photos)
        if self._goes_core_by_core:
            return self._on_shared_cores(step, jobs, len(photos))
        if len(photos) >= self.batch_size:  # they fill batches of their own
            return super().map(step, photos, title, image)

        def ask(pixels: Pixels) -> tuple[Tensor, ...]:
            return self._batches.ask((step, *(view.shape for view in pixels)), pixels)

        return threaded_map(partial(finish, ask=ask), jobs, cores(), len(photos))

    def close(self) -> None:
        self._batches.close()
        for pool in self._pools.values():
            pool.shutdown()

    def _on_shared_cores(self, step: Step, jobs: Iterator[Job[Result]], count: int) -> Iterator[Result]:
        """A lone photo has all cores, and with more photos in hand each has fewer, down to one."""
        ask, most = partial(forward_one, partial(self._forward, step)), max(self._pools)
        pending: deque[Future[Result]] = deque()
        with self._lock:
            self._demand += count
        try:
            for job in jobs:
                workers = next((workers for workers in self._pools if workers >= self._demand), most)
                pending.append(self._pools[workers].submit(finish, job, ask))
                if len(pending) > most:  # a long list holds up a query by no more than one photo a core
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            with self._lock:
                self._demand -= count

    def _run_batch(self, kind: tuple, photos: list[Pixels]) -> list[tuple[Tensor, ...]]:
        rows = forward_batch(partial(self._forward, kind[0]), photos, self.device)
        return list(zip(*(each.cpu() for each in rows), strict=True))
