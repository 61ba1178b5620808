"""Moving rows to a device and between processes, without making the host wait for a GPU."""

from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from landmark_retrieval import distributed
from landmark_retrieval.inference.devices import upload

T = TypeVar("T")


def padded_share(items: Sequence[T]) -> list[T]:
    """This process's part of `items`. Parts are of one length, so the last item may be repeated as filler."""
    each = -(-len(items) // distributed.world_size())
    first = each * distributed.rank()
    return [items[min(position, len(items) - 1)] for position in range(first, first + each)]


def gather_equal(own: Tensor) -> Tensor:
    """Every process's rows in rank order. Each gives the same number."""
    if not distributed.launched():
        return own
    parts = [torch.empty_like(own) for _ in range(distributed.world_size())]
    dist.all_gather(parts, own)
    return torch.cat(parts)


def gather_rows(own: Sequence[Tensor], device: torch.device) -> Tensor:
    """Every process's float32 vectors in rank order, on `device`. Some processes may have none."""
    if not distributed.launched():
        return upload(own, device)
    counts, dims = zip(*distributed.gather((len(own), len(own[0]) if own else 0)), strict=True)
    padded = torch.zeros(max(counts), max(dims), device=device)
    if own:
        padded[: len(own)] = upload(own, device)
    parts = gather_equal(padded).split(max(counts))
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
