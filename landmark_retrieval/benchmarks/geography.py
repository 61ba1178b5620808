"""Where the photos of a benchmark of places were taken."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Geography:
    """Each photo's row in `points`, and the `radius` within which a result is right. Both are in `unit`."""

    rows: Mapping[str, int]
    points: np.ndarray
    radius: float
    unit: str

    @property
    def within(self) -> str:
        """The radius in words."""
        return f"{self.radius:g} {self.unit}".removesuffix("s" if self.radius == 1 else "")

    def of(self, names: Iterable[str]) -> np.ndarray:
        """The points of some photos."""
        return self.points[[self.rows[name] for name in names]]

    def distances(self, photo: str, others: Iterable[str]) -> np.ndarray:
        return np.linalg.norm(self.of(others) - self.of([photo]), axis=1)
