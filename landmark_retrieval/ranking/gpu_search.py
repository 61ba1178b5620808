"""The inner products of exact search on a GPU, for `search`, `export` and `evaluate`. `choose_gpu` decides when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from landmark_retrieval.inference.devices import upload
from landmark_retrieval.inference.precisions import true_float32

_SCORES_AT_ONCE = 2**25
_LAST_INDEX = 2**32 - 1


@dataclass(frozen=True)
class Gpu:
    """Each method takes the database in consecutive blocks, and reads nothing back before the last is scored."""

    device: torch.device

    def top_k(self, queries: np.ndarray, blocks: Iterable[np.ndarray], k: int) -> tuple[np.ndarray, np.ndarray]:
        """As `exact_search.top_k`."""
        asked, start = self._upload(queries), 0
        best = torch.empty(len(queries), 0, dtype=torch.int64, device=self.device)
        for block in blocks:
            for rows in self._upload(block).split(max(1, _SCORES_AT_ONCE // max(1, len(queries)))):
                keys = torch.cat([best, _keys(self._products(asked, rows), start)], dim=1)
                best, start = keys.topk(min(k, keys.shape[1])).values, start + len(rows)
        scores = _ordered((best >> 32).int()).view(torch.float32)
        return scores.cpu().numpy(), (_LAST_INDEX - (best & _LAST_INDEX)).cpu().numpy()

    def cosines(
        self, queries: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray]], count: int
    ) -> Iterator[np.ndarray]:
        """Each unit query's cosines with all `count` rows. A block comes with its rows' lengths."""
        asked, start = self._upload(queries), 0
        scores = torch.empty(len(queries), count, dtype=torch.float32, device=self.device)
        for block, lengths in blocks:
            scores[:, start : start + len(block)] = self._products(asked, self._upload(block)) / self._upload(lengths)
            start += len(block)
        return (row.cpu().numpy() for row in scores)

    def _upload(self, array: np.ndarray) -> Tensor:
        # A store's rows are read-only, which a tensor cannot be.
        return upload([torch.from_numpy(np.require(array, np.float32, ["C", "W"]))], self.device)[0]

    def _products(self, queries: Tensor, rows: Tensor) -> Tensor:
        with true_float32(), torch.autocast(self.device.type, enabled=False):
            return queries @ rows.T


def _keys(scores: Tensor, start: int) -> Tensor:
    """Integers that order as the scores do, with ties to the lower index. `topk` alone breaks ties anyhow."""
    indices = torch.arange(start, start + scores.shape[1], device=scores.device)
    bits = (scores + 0.0).view(torch.int32)  # the sum makes −0 equal to 0
    return torch.add(_LAST_INDEX - indices, _ordered(bits), alpha=2**32)


def _ordered(bits: Tensor) -> Tensor:
    """Turn the bits of float32 values into integers of the same order, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
