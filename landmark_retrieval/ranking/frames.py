"""Photos as the frames of videos, one video to a folder: which follow each other, and which close a loop."""

import posixpath
import re
from collections.abc import Sequence

import numpy as np

from landmark_retrieval.ranking.pair_groups import hopeful_score


class Frames:
    """The file order of `names`, in which 9.jpg comes before 10.jpg. Frames up to `window` apart are neighbours."""

    def __init__(self, names: Sequence[str], window: int) -> None:
        self.window = min(window, len(names))
        keys = [(folder, _by_number(file)) for folder, file in map(posixpath.split, names)]
        self._rows = np.array(sorted(range(len(names)), key=keys.__getitem__))
        # A gap between folders keeps the last frames of one apart from the first of the next.
        folders = np.unique([folder for folder, _ in keys], return_inverse=True)[1]
        self._rank = np.argsort(self._rows)
        self._time = self._rank + folders * self.window

    def are_neighbours(self, rows: np.ndarray | int, others: np.ndarray | int) -> np.ndarray:
        return np.abs(self._time[rows] - self._time[others]) <= self.window

    def following(self, row: int) -> np.ndarray:
        rows = self._rows[self._rank[row] + 1 :][: self.window]
        return rows[self.are_neighbours(row, rows)]

    def loop_closures_first(self, query: int, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """An order for a frame's nearest `rows`, which come best first. It leaves out the frame's neighbours.

        The frames just beyond those would take every place. So the best frame of each other pass goes before them.
        """
        beside = self.are_neighbours(query, rows)
        beaten = np.tril(self.are_neighbours(rows[:, None], rows), -1).any(axis=1)
        closes_loop = ~beaten & (scores >= hopeful_score(scores.max(initial=0)))
        order = np.argsort(~closes_loop, kind="stable")
        return order[~beside[order]]


def _by_number(name: str) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]
