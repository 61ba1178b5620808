"""Running a network over many photos, in order: core by core on a CPU, and batch by batch on an accelerator.

Each photo is a *job*: a generator that yields pixels, is sent the network's rows for them, and returns its result.
It may ask more than once, as a sideways photo does.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval.inference.devices import upload
from landmark_retrieval.inference.host import set_own_threads
from landmark_retrieval.threads import cores, threaded_map

R = TypeVar("R")

Pixels = list[np.ndarray]
"""One photo at each resolution, as (H, W, 3) uint8."""
Job = Generator[Pixels, tuple[Tensor, ...], R]
Forward = Callable[[list[Tensor]], tuple[Tensor, ...]]
"""From a batch at each resolution, (B, 3, H, W) uint8, to tensors that have one row a photo."""

# A photo waits for others of its shape until this many later ones are read, or until the pixels that wait fill this.
_MOST_HELD, _MOST_WAITING_BYTES = 2048, 2**30
_PHOTOS_A_WAIT = 128


def core_by_core(forward: Forward, jobs: Iterable[Job[R]], count: int) -> Iterator[R]:
    """Each core takes whole photos: nothing waits at a barrier, and activations stay in cache."""
    threads = usable_threads()
    workers, run = max(1, min(threads, count)), partial(finish, ask=partial(forward_one, forward))
    return threaded_map(run, jobs, workers, 16 * workers, lambda: set_own_threads(threads // workers))


def usable_threads() -> int:
    return min(torch.get_num_threads(), cores())


def finish(job: Job[R], ask: Callable[[Pixels], tuple[Tensor, ...]]) -> R:
    """Run a job to its end, with `ask` for the network."""
    try:
        pixels = next(job)
        while True:
            pixels = job.send(ask(pixels))
    except StopIteration as end:
        return end.value


def forward_one(forward: Forward, pixels: Pixels) -> tuple[Tensor, ...]:
    """One photo's rows, on the CPU."""
    return tuple(each[0] for each in forward([torch.from_numpy(view)[None].permute(0, 3, 1, 2) for view in pixels]))


def forward_batch(forward: Forward, photos: list[Pixels], device: torch.device) -> tuple[Tensor, ...]:
    """The rows of photos of one shape, on `device`. They may not be computed yet."""
    views = [upload([torch.from_numpy(view) for view in each], device) for each in zip(*photos, strict=True)]
    return forward([batch.permute(0, 3, 1, 2) for batch in views])


def batch_by_batch(forward: Forward, jobs: Iterable[Job[R]], device: torch.device, batch_size: int) -> Iterator[R]:
    """Threads decode ahead, and photos of one shape share a batch, so that none is padded."""
    queue: _Queue[R] = _Queue(forward, device, batch_size)
    for position, state in enumerate(threaded_map(_advance, jobs, cores(), ahead=4 * batch_size)):
        queue.add(position, state)
        queue.relieve(position)
        yield from queue.finished()
    queue.drain()
    yield from queue.finished()


class _Request(NamedTuple):
    job: Job[Any]
    pixels: Pixels


def _advance(job: Job[R], rows: Any = None) -> _Request | R:
    try:
        return _Request(job, job.send(rows))
    except StopIteration as end:
        return end.value


class _Batch(NamedTuple):
    """Jobs by their positions, and the network's rows for them, which may not be computed yet."""

    requests: dict[int, _Request]
    rows: tuple[Tensor, ...]


class _Queue(Generic[R]):
    """Photos on their way through a device: waiting by shape, launched, being fetched, and done.

    The host waits for one group of batches only once the next is launched, so the device always has work.
    """

    def __init__(self, forward: Forward, device: torch.device, batch_size: int) -> None:
        self._forward, self._device, self._batch_size = forward, device, batch_size
        self._waiting: dict[tuple, dict[int, _Request]] = {}
        self._waiting_bytes = 0
        self._launched: list[_Batch] = []
        self._fetching: list[_Batch] = []
        self._fetched: torch.cuda.Event | None = None
        self._done: dict[int, R] = {}
        self._next = 0

    def add(self, position: int, state: _Request | R) -> None:
        if not isinstance(state, _Request):
            self._done[position] = state
            return
        shape = tuple(view.shape for view in state.pixels)
        self._waiting.setdefault(shape, {})[position] = state
        self._waiting_bytes += sum(view.nbytes for view in state.pixels)
        if len(self._waiting[shape]) == self._batch_size:
            self._launch(shape)

    def relieve(self, newest: int) -> None:
        """Keep memory bounded, now that the photo at position `newest` has been added."""
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._launch(max(self._waiting, key=lambda shape: len(self._waiting[shape])))
        if newest - self._next >= _MOST_HELD:
            # Half of the span at once, or each rare shape in turn would hold up the rest.
            for shape, requests in list(self._waiting.items()):
                if min(requests) < self._next + _MOST_HELD // 2:
                    self._launch(shape)
            self._fetch()
        elif sum(len(batch.requests) for batch in self._launched) >= _PHOTOS_A_WAIT:
            self._fetch()

    def drain(self) -> None:
        while self._waiting or self._launched or self._fetching:
            for shape in list(self._waiting):
                self._launch(shape)
            self._fetch()

    def finished(self) -> Iterator[R]:
        """The results that are next in order."""
        while self._next in self._done:
            self._next += 1
            yield self._done.pop(self._next - 1)

    def _launch(self, shape: tuple) -> None:
        requests = self._waiting.pop(shape)
        photos = [request.pixels for request in requests.values()]
        self._waiting_bytes -= sum(view.nbytes for pixels in photos for view in pixels)
        self._launched.append(_Batch(requests, forward_batch(self._forward, photos, self._device)))

    def _fetch(self) -> None:
        """Start to fetch the launched batches, then wait for the group before them and answer its jobs."""
        arrived, event, on_cuda = self._fetching, self._fetched, self._device.type == "cuda"
        self._fetching = [
            batch._replace(rows=tuple(each.to("cpu", non_blocking=on_cuda) for each in batch.rows))
            for batch in self._launched
        ]
        self._launched = []
        self._fetched = torch.cuda.current_stream(self._device).record_event() if on_cuda else None
        if arrived and event is not None:
            event.synchronize()
        for requests, rows in arrived:
            for (position, request), own in zip(requests.items(), zip(*rows, strict=True), strict=True):
                self.add(position, _advance(request.job, own))
