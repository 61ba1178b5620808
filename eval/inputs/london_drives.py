"""London's training photos, split by drive. Most streets were driven twice, and the data does not say which is which.

A test query comes from another drive than its database, and that is far harder than finding the next frame.
The split is model-labelled, from light and colour.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist

UNCLEAR = -1
_NEAR, _FEWEST, _CLEAR = 40, 8, 0.85
_BINS = [0, 40, 80, 130, 190, 240, 256], *[[0, 118, 123, 126, 128.5, 131, 134, 139, 256]] * 2


def drives(paths: list[Path], positions: np.ndarray, streets: np.ndarray) -> np.ndarray:
    """0 or 1 for each photo, or `UNCLEAR` for all of a street that does not fall into two."""
    looks, labels = [np.array(each) for each in zip(*map(_looks, paths), strict=True)], np.full(len(paths), UNCLEAR)
    for street in np.flatnonzero(np.bincount(streets) >= _FEWEST):
        own = streets == street
        labels[own] = _split(_likeness(positions[own], *(each[own] for each in looks)))
    return labels


def _looks(path: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """A histogram of colours, a thumbnail, and the width, which tells cameras apart."""
    with Image.open(path) as photo:
        pixels = np.asarray(photo.convert("YCbCr").resize((64, 48)), float)
    counts, thumbnail = np.histogramdd(pixels.reshape(-1, 3), _BINS)[0], pixels.reshape(6, 8, 8, 8, 3).mean((1, 3))
    return np.sqrt(counts / counts.sum()).ravel(), (thumbnail * (1, 4, 4)).ravel(), photo.width


def _likeness(positions: np.ndarray, colours: np.ndarray, thumbnails: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """(N, N): positive for near photos that look more alike than their distance explains, else negative."""
    metres = cdist(positions, positions)
    near, unlike = (metres < _NEAR) & ~np.eye(len(metres), dtype=bool), 4.0 * (widths[:, None] != widths)
    for looks in colours, thumbnails:
        differences = np.log(cdist(looks, looks) + 1e-3)
        unlike += differences / differences[near].std()
    unlike -= np.polyval(np.polyfit(metres[near], unlike[near], 1), metres)
    usual = (unlike * near).sum(axis=1) / near.sum(axis=1).clip(min=1)
    return near * ((usual[:, None] + usual) / 2 - unlike) * np.exp(-((metres / 30) ** 2))


def _split(likeness: np.ndarray) -> np.ndarray | int:
    """The two sides that agree best with the signs: by the leading eigenvector, then photo by photo."""
    scales = (np.abs(likeness).sum(axis=1) + 1e-6) ** -0.5
    sides = np.where(np.linalg.eigh(scales[:, None] * likeness * scales)[1][:, -1] > 0, 1, -1)
    for photo in np.tile(np.arange(len(sides)), 20):
        sides[photo] = 1 if likeness[photo] @ sides >= 0 else -1
    return sides > 0 if sides @ likeness @ sides >= _CLEAR * np.abs(likeness).sum() else UNCLEAR
