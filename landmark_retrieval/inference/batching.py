"""The one loop that reads photos and runs a network on them, scheduled to suit the device."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from landmark_retrieval.data.photos.reading import BadPhoto, Views
from landmark_retrieval.threads import cores, threaded_map

T = TypeVar("T")
Step = Callable[[list[Tensor]], Tensor]
"""From a batch at each resolution, (B, 3, H, W) uint8, to one row a photo."""


class Output(NamedTuple):
    """A photo's row of the step's result, on the CPU, and its width and height as stored.

    `turns` are the quarter turns clockwise by which the model set the photo upright.
    """

    value: Tensor
    size: tuple[int, int]
    turns: int = 0


def core_by_core(step: Step, read: Callable[[T], Views], photos: Sequence[T]) -> Iterator[Output | BadPhoto]:
    """On a CPU, each core takes whole photos: nothing waits at a barrier, and activations stay in cache."""

    def run(photo: T) -> Output | BadPhoto:
        views = _try(read, photo)
        if isinstance(views, BadPhoto):
            return views
        with torch.no_grad():
            rows = step([torch.from_numpy(pixels)[None].permute(0, 3, 1, 2) for pixels in views.pixels])
        return Output(rows[0], views.size)

    def take_share_of_threads() -> None:
        torch.get_num_threads()  # a thread's first call into torch would undo the next line
        torch.set_num_threads(threads // workers)

    threads = torch.get_num_threads()
    workers = max(1, min(threads, len(photos)))
    try:
        yield from threaded_map(run, photos, workers, 16 * workers, take_share_of_threads)
    finally:
        torch.set_num_threads(threads)


def batch_by_batch(
    step: Step, read: Callable[[T], Views], photos: Sequence[T], device: torch.device, batch_size: int
) -> Iterator[Output | BadPhoto]:
    """On an accelerator, threads decode ahead, and a window's results are awaited once the next is queued."""
    decoded = threaded_map(partial(_try, read), photos, cores(), ahead=4 * batch_size)
    copies = torch.cuda.Stream(device) if device.type == "cuda" else None
    collect: Callable[[], list[Output | BadPhoto]] = list
    while window := list(islice(decoded, 2 * batch_size)):
        previous, collect = collect, _launch(step, window, device, batch_size, copies)
        yield from previous()
    yield from collect()


@torch.no_grad()
def _launch(
    step: Step,
    window: list[Views | BadPhoto],
    device: torch.device,
    batch_size: int,
    copies: torch.cuda.Stream | None,
) -> Callable[[], list[Output | BadPhoto]]:
    """Queue the window in batches of one shape, never padded. Return the function that awaits its results."""
    by_shape: dict[tuple, list[tuple[int, Views]]] = defaultdict(list)
    results: dict[int, Output | BadPhoto] = {}
    for position, views in enumerate(window):
        if isinstance(views, BadPhoto):
            results[position] = views
        else:
            by_shape[tuple(pixels.shape for pixels in views.pixels)].append((position, views))
    for group in by_shape.values():
        for start in range(0, len(group), batch_size):
            batch = group[start : start + batch_size]
            resolutions = zip(*(views.pixels for _, views in batch), strict=True)
            rows = step([_upload(pixels, device, copies) for pixels in resolutions])
            rows = rows.to("cpu", non_blocking=copies is not None)
            results |= {at: Output(row, views.size) for (at, views), row in zip(batch, rows, strict=True)}
    done = None if copies is None else torch.cuda.current_stream(device).record_event()

    def collect() -> list[Output | BadPhoto]:
        if done is not None:
            done.synchronize()
        return [results[position] for position in range(len(window))]

    return collect


def _upload(pixels: Sequence, device: torch.device, copies: torch.cuda.Stream | None) -> Tensor:
    """Stack (H, W, 3) arrays as (B, 3, H, W) on the device. On CUDA the copy overlaps the batch before."""
    batch = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=copies is not None)
    torch.stack([torch.from_numpy(array) for array in pixels], out=batch)
    if copies is None:
        return batch.to(device).permute(0, 3, 1, 2)
    compute = torch.cuda.current_stream(device)
    with torch.cuda.stream(copies):
        batch = batch.to(device, non_blocking=True)
    compute.wait_stream(copies)
    batch.record_stream(compute)
    return batch.permute(0, 3, 1, 2)


def _try(read: Callable[[T], Views], photo: T) -> Views | BadPhoto:
    try:
        return read(photo)
    except BadPhoto as error:
        return error
